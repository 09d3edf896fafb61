"""Colour PNGs and TIFFs of more than 8 bits. Pillow keeps only the top 8 of them, and cannot open float ones."""

import os
from typing import IO

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE

_PNG_DEPTH_AT = 24
_PNG_16_BIT_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # the depth, and RGB, grey with alpha, or RGBA


def is_deep_colour(image: Image.Image, file: IO[bytes]) -> bool:
    """Of an image that Pillow has opened from `file`."""
    if image.format == "TIFF":
        return image.mode in ("RGB", "RGBA") and np.max(image.getexif().get(BITSPERSAMPLE, 8)) > 8
    if image.format != "PNG" or getattr(image, "is_animated", False):
        return False
    file.seek(_PNG_DEPTH_AT)
    return file.read(2) in _PNG_16_BIT_COLOUR


def decode(file: IO[bytes], page: int = 0) -> np.ndarray | None:
    """(H, W), or (H, W, 3 or 4) in the order RGB. A TIFF comes upright. None if OpenCV cannot decode it."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # we name a damaged file ourselves
    import cv2

    file.seek(0)
    try:
        _, pages = cv2.imdecodemulti(
            np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED, range=(page, page + 1)
        )
    except cv2.error:
        return None
    if not pages:
        return None
    return pages[0] if pages[0].ndim == 2 else pages[0][:, :, [2, 1, 0, 3][: pages[0].shape[2]]]
