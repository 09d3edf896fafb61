"""The one image decoder."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, UnidentifiedImageError

from detr.errors import InputError
from detr.media import deep_colour
from detr.media.levels import Contrast, from_values, to_rgb
from detr.media.tiff import tiff_pages

HEIC_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif"}
    | {".jp2", ".ppm", ".pgm", *HEIC_SUFFIXES}
)
UNREAD_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2", ".dcm", ".exr", ".jxl", ".psd", ".svs"}
)
"""Of images that are not read, and whose presence is therefore mentioned."""
MAX_PIXELS = 178_000_000  # just under the count at which Pillow itself refuses

# Pillow picks a decoder by content, and its EPS decoder would run Ghostscript on the file.
_DECODERS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "GIF", "JPEG2000", "PPM")
# The further pictures in a JPEG or HEIC are previews and depth maps.
_ANIMATED = ("GIF", "WEBP", "PNG", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels; cut it into tiles"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UNDO = {**_TURNS, 6: _TURNS[8], 8: _TURNS[6]}


class UnreadableImage(InputError):
    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read the image {self.path}: {self.reason}. Replace it or leave it out."


class TooManyPixels(UnreadableImage):
    pass


@dataclass(frozen=True)
class StoredImage:
    """An open image file."""

    file: IO[bytes]
    image: Image.Image | None  # with its header read; None for a TIFF that only OpenCV can decode

    def pages(self) -> Sequence[int]:
        """The numbers of a TIFF's pages or an animation's frames. Any other file has the one page 0."""
        if self.image is None or self.image.format == "TIFF":
            return [page.number for page in tiff_pages(self.file)] or [0]
        return range(getattr(self.image, "n_frames", 1) if self.image.format in _ANIMATED else 1)

    def picture(self, contrast: Contrast, upright: bool = True, page: int = 0) -> Image.Image:
        if self.image is None:
            return self._deep_picture(contrast, page)
        if page:
            self.image.seek(page)
            _check_pixels(self.image.width * self.image.height)
        turn = orientation(self.image)
        if contrast != "fixed" and deep_colour.is_deep_colour(self.image, self.file):
            picture = self._deep_picture(contrast, page)
        else:
            self.image.load()
            picture = to_rgb(self.image, contrast)
        if self.image.format == "TIFF":  # the decoder has already turned it
            return picture.transpose(_UNDO[turn]) if turn > 1 and not upright else picture
        return picture.transpose(_TURNS[turn]) if turn > 1 and upright else picture

    def _deep_picture(self, contrast: Contrast, page: int) -> Image.Image:
        values = deep_colour.decode(self.file, page)
        if values is None or (values.dtype.itemsize == 1 and self.image is None):
            raise ValueError("it is damaged, or a kind of TIFF or PNG that is not supported")
        return from_values(values, contrast)


def read_image(path: Path | str, upright: bool = True, contrast: Contrast = "stretch") -> Image.Image:
    """The first page in RGB: turned as its EXIF data says, or with `upright=False` as it is stored."""
    return read_reduced(path, upright, 1, contrast)[0]


def decode_image(content: bytes, contrast: Contrast) -> Image.Image:
    """As `read_image` reads a file with this content."""
    with _explained(_name_of(content)):
        picture = _open(io.BytesIO(content)).picture(contrast)
    picture.info = {}
    return picture


def read_reduced(
    path: Path | str, upright: bool, most: float, contrast: Contrast = "stretch"
) -> tuple[Image.Image, int]:
    """The picture, and the factor by which it is smaller: a JPEG is decoded up to `most` times smaller."""
    with opened(path) as stored:
        image, factor = stored.image, 1
        if image and image.format in ("JPEG", "MPO"):
            (width, height), is_turned = image.size, upright and orientation(image) > 1
            for factor in (8, 4, 2, 1):
                # A last, partial pixel would move to the origin in a turn, and shift every box.
                whole = not is_turned or width % factor == height % factor == 0
                if factor <= min(most, width, height) and whole:
                    break
            if factor > 1:
                image.draft(None, (width // factor, height // factor))
        picture = stored.picture(contrast, upright)
        picture.info = {}  # or whoever saves or turns it would apply the EXIF rotation again
        return picture, factor


def read_pages(source: Path | bytes, contrast: Contrast) -> Iterator[tuple[int | None, Image.Image]]:
    """Each page of a file or its content, upright, with its number from 0; or with None if there is only one."""
    name = source if isinstance(source, Path) else _name_of(source)
    with ExitStack() as stack:
        with _explained(name):
            stored = _open(
                stack.enter_context(source.open("rb") if isinstance(source, Path) else io.BytesIO(source))
            )
            pages = stored.pages()
        for number, page in enumerate(pages):
            with _explained(name):
                picture = stored.picture(contrast, page=page).copy()  # Pillow reuses it for the next page
            picture.info = {}
            yield number if len(pages) > 1 else None, picture


def page_pixels(content: bytes) -> list[int]:
    """How many pixels each page of a file has. None of them is decoded."""
    with _explained(_name_of(content)):
        stored = _open(io.BytesIO(content))
        if stored.image is None or stored.image.format == "TIFF":
            return [page.pixels for page in tiff_pages(stored.file)]
        count = len(stored.pages())  # first, since a GIF's later frames may enlarge it
        return [stored.image.width * stored.image.height] * min(count, 2**20)


def _name_of(content: bytes) -> str:
    return f"of {len(content):,} bytes"


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 (as stored) to 8. Damaged EXIF data counts as none."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError):
        return 1
    return int(value) if value in _TURNS else 1


@contextmanager
def opened(path: Path | str) -> Iterator[StoredImage]:
    """Whatever goes wrong in the block becomes `UnreadableImage`."""
    with _explained(path), Path(path).open("rb") as file:
        yield _open(file)


def _open(file: IO[bytes]) -> StoredImage:
    Image.init()
    try:
        image: Image.Image = Image.open(file, formats=[name for name in _DECODERS if name in Image.OPEN])
    except UnidentifiedImageError:
        file.seek(4)
        if file.read(4) == b"ftyp" and file.read(4) in _HEIC_BRANDS:
            image = _open_heic(file)
        elif pages := tiff_pages(file):
            _check_pixels(max(page.pixels for page in pages))
            if pages[0].bands > 4:
                raise ValueError(f"a TIFF of {pages[0].bands} bands is not supported; keep three") from None
            return StoredImage(file, None)
        else:
            raise ValueError("it is empty, damaged or in no known image format") from None
    _check_pixels(image.width * image.height)
    return StoredImage(file, image)


def _open_heic(file: IO[bytes]) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise ValueError('it is a HEIC photo, which takes: pip install "relation-detr[heic]"') from None
    file.seek(0)
    try:
        return HeifImageFile(file)
    except (SyntaxError, OSError, ValueError, EOFError):
        raise ValueError("it is a HEIC photo that is damaged or cut short; export it again") from None


def _check_pixels(count: int) -> None:
    if count > MAX_PIXELS:
        raise Image.DecompressionBombError


@contextmanager
def _explained(path: Path | str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except MemoryError:
        raise
    except Image.DecompressionBombError:
        raise TooManyPixels(path, _TOO_LARGE) from None
    except Exception as error:  # decoders raise many kinds on damaged data
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from error
