"""From a path, an encoded file, a PIL image, an array or a tensor to an upright RGB picture."""

import io
import os
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Union

import numpy as np
from PIL import Image, ImageOps

from detr.errors import InputError
from detr.media.images import decode_image, orientation, read_image
from detr.media.levels import Contrast, from_values, to_rgb

if TYPE_CHECKING:
    from torch import Tensor

Picture = Union[str, os.PathLike, bytes, bytearray, memoryview, IO[bytes], Image.Image, np.ndarray, "Tensor"]
_CHANNELS = (1, 3, 4)


def is_encoded(value: object) -> bool:
    """The content of an image file, or something to read it from, such as a web framework's upload."""
    return isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "read")


def is_picture(value: object) -> bool:
    return isinstance(value, str | os.PathLike | Image.Image) or is_array(value) or is_encoded(value)


def is_array(value: object) -> bool:
    """Or a tensor. Whoever has one has imported torch, which an export does without."""
    return isinstance(value, (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", np.ndarray)))


def as_picture(value: Picture, contrast: Contrast) -> Image.Image:
    if isinstance(value, str | os.PathLike):
        return read_image(Path(value), contrast=contrast)
    if is_encoded(value):
        return decode_image(_content(value), contrast)
    if isinstance(value, Image.Image):
        if not value.width or not value.height:
            raise InputError("The image has no pixels.")
        return to_rgb(ImageOps.exif_transpose(value) if orientation(value) > 1 else value.copy(), contrast)
    if isinstance(value, np.ndarray):
        return _from_array(value, contrast, usual_axis=2)
    if is_array(value):
        tensor = value.detach().cpu()  # type: ignore[union-attr]
        return _from_array(
            (tensor.float() if tensor.is_floating_point() else tensor).numpy(), contrast, usual_axis=0
        )
    raise InputError(
        f"Cannot predict on a {type(value).__name__}. Give a path, bytes, an open file, a PIL image, an array, "
        "a tensor or a list."
    )


def _content(value: Any) -> bytes:
    if isinstance(value, io.TextIOBase):
        raise InputError(f"{getattr(value, 'name', 'The file')} is open as text. Open it with the mode rb.")
    content = value.read() if hasattr(value, "read") else value
    if not isinstance(content, bytes | bytearray | memoryview):
        raise InputError(f"Reading a {type(value).__name__} gives no bytes. Pass the image file's content.")
    if not len(content) and content is not value:
        raise InputError("The file is empty, or was read already. Call its seek(0) first.")
    return bytes(content)


def _from_array(array: np.ndarray, contrast: Contrast, usual_axis: int) -> Image.Image:
    """`usual_axis` is taken for the channels where both the first and the last could be."""
    shape = array.shape
    if array.ndim == 2:
        array, usual_axis = array[:, :, None], 2
    axes = [
        axis for axis in (usual_axis, 2 - usual_axis) if array.ndim == 3 and array.shape[axis] in _CHANNELS
    ]
    if not axes or not array.size:
        raise InputError(f"An array of shape {shape} is no image. Give (H, W), (H, W, 3) or (3, H, W).")
    bands = np.moveaxis(array, axes[0], 2)
    # Floats in three bands are a photo that its loader has scaled, or normalised by mistake, and no measurement.
    is_measured = bands.dtype == np.uint16 or (bands.dtype.kind == "f" and bands.shape[2] == 1)
    if is_measured and contrast != "fixed":
        return from_values(bands, contrast)
    pixels = _levels(bands)
    return to_rgb(Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels), contrast)


def _levels(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    low, high = float(array.min()), float(array.max())
    if array.dtype == np.uint16:
        white = 65535
    elif array.dtype.kind in "fb" and low > -0.2 and high < 1.2:  # resampling overshoots a little
        white = 1
    elif low >= 0 and high < 256 and (high > 3 or array.dtype.kind != "f"):
        white = 255
    else:
        raise InputError(
            f"The image's values run from {low:g} to {high:g}. Give 0 to 255, or floats from 0 to 1, "
            "and do not normalise them: the predictor does that."
        )
    return (array.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8, order="C")
