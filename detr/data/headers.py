"""An image's size and soundness without decoding it, so that every file is checked before training."""

import struct
from io import BufferedReader
from typing import NamedTuple

from PIL import ExifTags, Image

from detr.data.images import MAX_PIXELS, opened, orientation

_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)
_PNG_START = b"\x89PNG\r\n\x1a\n"


class Header(NamedTuple):
    height: int  # as stored
    width: int
    sideways: bool  # the EXIF rotation swaps the two


def read_header(path: str) -> Header:
    """Raises `UnreadableImage` for a file that is missing, cut short, too large or no image."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a Path costs as much as the reading)
            start = file.read(2)
            header = _plain_jpeg(file) if start == b"\xff\xd8" else _plain_png(file)
    except (OSError, ValueError, struct.error):
        header = None
    if header and 0 < header.height * header.width <= MAX_PIXELS:
        return header
    with opened(path) as image:  # anything unusual is left to the decoder
        sideways = orientation(image) >= 5
        width, height = image.size
        image.draft(None, (1, 1))
        image.load()
        if image.format == "TIFF" and sideways:  # Pillow has turned it
            height, width = image.size
        return Header(height, width, sideways)


def _plain_jpeg(file: BufferedReader) -> Header | None:
    sideways = False
    for _ in range(200):
        lead, marker, length = struct.unpack(">BBH", file.read(4))
        if lead != 0xFF or marker in (0xFF, 0xDA) or length < 2:
            return None
        if marker in _JPEG_FRAMES:
            bits, height, width = struct.unpack(">BHH", file.read(5))
            file.seek(-2, 2)
            return Header(height, width, sideways) if bits == 8 and file.read() == b"\xff\xd9" else None
        if marker != 0xE1:
            file.seek(length - 2, 1)
            continue
        segment = file.read(length - 2)
        if segment.startswith(b"Exif\0\0") and (b"\x01\x12" in segment or b"\x12\x01" in segment):
            exif = Image.Exif()
            try:
                exif.load(segment)
            except SyntaxError:
                return None
            sideways = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        elif b"tiff:Orientation" in segment:  # XMP, which Pillow reads where EXIF is silent
            return None
    return None


def _plain_png(file: BufferedReader) -> Header | None:
    file.seek(0)
    start, _, first, width, height = struct.unpack(">8sI4sII", file.read(24))
    if start != _PNG_START or first != b"IHDR":
        return None
    file.seek(8)
    while True:
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"IEND":
            return Header(height, width, False)
        if kind == b"eXIf" or (kind.endswith(b"Xt") and file.peek(3)[:3] in (b"Raw", b"XML")):
            return None
        file.seek(length + 4, 1)
