"""What a TIFF's tags say of its pages, whether Pillow can decode them or not."""

from contextlib import suppress
from typing import IO, NamedTuple

from PIL import ExifTags
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, SAMPLESPERPIXEL, ImageFileDirectory_v2

_PREVIEW_OR_MASK = 0b101  # bits of the tag NewSubfileType


class Page(NamedTuple):
    number: int
    pixels: int
    bands: int


def tiff_pages(file: IO[bytes]) -> list[Page]:
    """Without previews, a pyramid's smaller levels and masks. Empty for a file that is no TIFF."""
    pages: list[Page] = []
    visited = set()
    file.seek(0)
    header = file.read(16)
    with suppress(Exception):  # Pillow raises many kinds on damaged tags
        tags = ImageFileDirectory_v2(header if header[2:3] == b"+" else header[:8])  # BigTIFF's is longer
        while tags.next and tags.next not in visited:
            visited.add(tags.next)
            file.seek(tags.next)
            tags.load(file)
            page = Page(len(visited) - 1, tags[IMAGEWIDTH] * tags[IMAGELENGTH], tags.get(SAMPLESPERPIXEL, 1))
            if not pages or not tags.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK:
                pages.append(page)
    return pages
