"""From an RGB picture to the (3, height, width) levels, 0 to 255, that a model is given."""

import numpy as np
from PIL import Image


def resized(image: Image.Image, size: tuple[int, int], antialias: bool = True) -> np.ndarray:
    """Bilinearly: in uint8, or without antialiasing in float32."""
    if antialias:
        return np.array(image.resize(size[::-1], Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    import cv2

    return cv2.resize(np.array(image, np.float32), size[::-1]).transpose(2, 0, 1)
