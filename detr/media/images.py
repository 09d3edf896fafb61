"""The one image decoder."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from detr.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif"}
    | {".jp2", ".ppm", ".pgm"}
)
MAX_PIXELS = 178_000_000  # just under the count at which Pillow itself refuses

# Pillow picks a decoder by content, and its EPS decoder would run Ghostscript on the file.
_DECODERS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "GIF", "JPEG2000", "PPM")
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


def read_image(path: Path | str, upright: bool = True) -> Image.Image:
    """The picture in RGB: turned as its EXIF data says, or with `upright=False` as it is stored."""
    return read_reduced(path, upright, 1)[0]


def read_reduced(path: Path | str, upright: bool, most: float) -> tuple[Image.Image, int]:
    """The picture, and the factor by which it is smaller: a JPEG is decoded up to `most` times smaller."""
    with opened(path) as file:
        turn = orientation(file)
        factor = 1
        if file.format in ("JPEG", "MPO"):
            width, height = file.size
            for factor in (8, 4, 2, 1):
                # A last, partial pixel would move to the origin in a turn, and shift every box.
                whole = turn == 1 or not upright or width % factor == height % factor == 0
                if factor <= min(most, width, height) and whole:
                    break
            if factor > 1:
                file.draft(None, (width // factor, height // factor))
        file.load()
        image = to_rgb(file)
        if file.format == "TIFF":  # Pillow has already turned it
            return image.transpose(_UNDO[turn]) if turn > 1 and not upright else image, factor
        image = image.transpose(_TURNS[turn]) if turn > 1 and upright else image
        image.info = {}  # or whoever saves or turns it would apply the EXIF rotation again
        return image, factor


def to_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB from any mode. Deep images are scaled, and what is transparent becomes white."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        peak = float(values.max())
        if image.mode == "F":  # floats declare no range, so take the smallest usual one that fits
            white = next((top for top in (1, 255, 65535) if peak <= top), peak)
        else:
            white = max(65535, peak)
        image = Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 (as stored) to 8. Damaged EXIF data counts as none."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError):
        return 1
    return int(value) if value in _TURNS else 1


@contextmanager
def opened(path: Path | str) -> Iterator[Image.Image]:
    """The file with its header read. Whatever goes wrong in the block becomes `UnreadableImage`."""
    too_large = f"it has more than {MAX_PIXELS:,} pixels; cut it into tiles"
    Image.init()
    try:
        with warnings.catch_warnings(action="ignore"), Path(path).open("rb") as file:
            image = Image.open(file, formats=[name for name in _DECODERS if name in Image.OPEN])
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(path, too_large)
            yield image
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(path, too_large) from None
    except UnidentifiedImageError:
        raise UnreadableImage(path, "it is empty, damaged or in no known image format") from None
    except Exception as error:  # decoders raise many kinds on damaged data
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from error
