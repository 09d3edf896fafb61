"""An image's size and soundness without decoding it, so that every file is checked before training."""

import os
import struct
from typing import IO, NamedTuple

from detr.media.images import opened, orientation

_JPEG_END = b"\xff\xd9"
_PNG_SIGNATURE_BYTES = 8


class Header(NamedTuple):
    height: int  # as stored
    width: int
    sideways: bool  # the EXIF rotation swaps the two
    pages: int = 1


def read_header(path: str, decode: bool = False) -> Header:
    """Raises `UnreadableImage` for a file that is missing, cut short, too large or no image.

    Damage in the middle of a JPEG or PNG only shows with `decode`.
    """
    with opened(path) as stored:
        image, pages = stored.image, len(stored.pages())
        if image is None:
            return Header(*stored.picture("fixed").size[::-1], False, pages)
        width, height = image.size
        if not decode and image.format == "PNG" and _is_whole_png_without_rotation(stored.file):
            return Header(height, width, False, pages)
        sideways = orientation(image) >= 5
        if not decode and image.format in ("JPEG", "MPO") and _ends_as_a_jpeg(stored.file):
            return Header(height, width, sideways)
        # Only the decoder can tell whether any other file is whole. A JPEG is decoded at its smallest size.
        image.draft(None, (1, 1))
        image.load()
        if image.format == "TIFF" and sideways:  # Pillow has turned it
            height, width = image.size
        return Header(height, width, sideways, pages)


def _ends_as_a_jpeg(file: IO[bytes]) -> bool:
    file.seek(-len(_JPEG_END), os.SEEK_END)
    return file.read() == _JPEG_END


def _is_whole_png_without_rotation(file: IO[bytes]) -> bool:
    """A PNG's EXIF data may follow its pixels, and Pillow decodes them all to get there. This skips them."""
    file.seek(_PNG_SIGNATURE_BYTES)
    while len(start := file.read(11)) == 11:
        length, kind, keyword = struct.unpack(">I4s3s", start)
        if kind == b"IEND":
            return True
        may_rotate = kind == b"eXIf" or (kind.endswith(b"Xt") and keyword in (b"Raw", b"XML"))
        if may_rotate or not kind.isalpha():
            return False
        file.seek(length - len(keyword) + 4, os.SEEK_CUR)  # past the chunk's data and its CRC
    return False
