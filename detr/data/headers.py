"""An image's size and soundness without decoding it, so that every file is checked before training."""

import os
import struct
import warnings
from typing import NamedTuple

from PIL import ExifTags, Image

from detr.media.images import MAX_PIXELS, opened, orientation

_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


class Header(NamedTuple):
    height: int  # as stored
    width: int
    sideways: bool  # the EXIF rotation swaps the two


def read_header(path: str, decode: bool = False) -> Header:
    """Raises `UnreadableImage` for a file that is missing, cut short, too large or no image.

    Damage in the middle of a JPEG or PNG only shows with `decode`.
    """
    header = None if decode else _plain_header(path)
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


class _File:
    """Bytes at any offset, in few system calls: they are most of the time that opening a dataset takes."""

    def __init__(self, path: str) -> None:
        self.handle = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        self._start, self._data = 0, b""

    def read(self, start: int, size: int) -> bytes:
        if not self._start <= start <= self._start + len(self._data) - size:
            self._start = os.lseek(self.handle, start, os.SEEK_SET)
            self._data = os.read(self.handle, max(size, 2048))
        return self._data[start - self._start : start - self._start + size]

    def end(self, size: int) -> bytes:
        os.lseek(self.handle, -size, os.SEEK_END)
        return os.read(self.handle, size)


def _plain_header(path: str) -> Header | None:
    """Of a JPEG or PNG that ends as it should; None for any other file."""
    try:
        file = _File(path)
        try:
            return _jpeg(file) if file.read(0, 2) == b"\xff\xd8" else _png(file)
        finally:
            os.close(file.handle)
    except (OSError, ValueError, SyntaxError, struct.error):
        return None


def _jpeg(file: _File) -> Header | None:
    place, sideways = 2, None
    for _ in range(200):
        lead, marker, length, bits, height, width = struct.unpack(">BBHBHH", file.read(place, 9))
        if lead != 0xFF or marker in (0xFF, 0xDA) or length < 2:
            return None
        if marker in _JPEG_FRAMES:
            return Header(height, width, bool(sideways)) if bits == 8 and file.end(2) == b"\xff\xd9" else None
        if marker == 0xE1:
            segment = file.read(place + 4, length - 2)
            if segment.startswith(b"Exif\0\0") and sideways is None:
                exif = Image.Exif()
                with warnings.catch_warnings(action="ignore"):
                    exif.load(segment)
                    turn = exif.get(ExifTags.Base.Orientation)
                sideways = None if turn is None else turn in (5, 6, 7, 8)
            elif sideways is None and b"tiff:Orientation" in segment:
                return None  # XMP, which Pillow reads where EXIF is silent
        place += 2 + length
    return None


def _png(file: _File) -> Header | None:
    start, width, height = struct.unpack(">16sII", file.read(0, 24))
    place = 8
    while start == _PNG_START:
        length, kind, keyword = struct.unpack(">I4s3s", file.read(place, 11))
        if kind == b"IEND":
            return Header(height, width, False)
        if kind == b"eXIf" or (kind.endswith(b"Xt") and keyword in (b"Raw", b"XML")):  # may hold a rotation
            break
        if not kind.isalpha():
            break
        place += 12 + length
    return None
