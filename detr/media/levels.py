"""From the values of a thermal, 12-bit, float or four-band image to the 8-bit RGB that a model takes."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image


class Span(NamedTuple):
    """The values of one image."""

    low: float
    high: float
    white: float  # of its type
    is_float: bool

    @property
    def is_narrow(self) -> bool:
        return self.high - self.low <= _NARROW * self.white or self.low < _FAR_BELOW_BLACK * self.white


@dataclass
class Survey:
    """The rule `stretch`, which also notes each image's span."""

    boxes: np.ndarray  # (n, 4) on the next image: x, y, width, height
    labelled: list[float] = field(default_factory=list)  # the darkest and the brightest value in each box
    spans: list[Span] = field(default_factory=list)


Contrast = Literal["stretch", "fixed"] | tuple[float, float] | Survey
"""The rule, which travels with the weights. `fixed` goes by a file's type alone, and `stretch` by its own values too.
Two numbers are the values that become black and white."""

_NARROW = 0.25  # of the type's range: what a 14-bit camera fills of a 16-bit file
_FAR_BELOW_BLACK = -0.05  # of that range; resampling overshoots by less
_SMALL_BOX = 100  # values
_NO_DATA = -9999  # and below, as geographic rasters mark their gaps


def to_rgb(image: Image.Image, contrast: Contrast) -> Image.Image:
    """8-bit RGB from any of Pillow's modes."""
    if image.mode.startswith(("I", "F")):
        return from_values(np.asarray(image), contrast)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if contrast == "fixed" or _is_transparency(image.getchannel("A")):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def from_values(values: np.ndarray, contrast: Contrast) -> Image.Image:
    """From (H, W), or (H, W, 3 or 4) in the order RGB, of more than 8 bits."""
    bands = np.atleast_3d(values)
    levels = _in_8_bits(bands[:, :, :3], contrast)
    image = Image.fromarray(levels[:, :, 0] if levels.shape[2] == 1 else levels)
    if bands.shape[2] == 4:
        image.putalpha(Image.fromarray(_in_8_bits(bands[:, :, 3], "fixed")))
    return to_rgb(image, contrast)


def _is_transparency(band: Image.Image) -> bool:
    """Transparency is mostly all or nothing, and leaves something opaque. An infrared band is neither."""
    counts = band.histogram()
    return counts[255] > 0 and 2 * (counts[0] + counts[255]) >= sum(counts)


def _in_8_bits(stored: np.ndarray, contrast: Contrast) -> np.ndarray:
    values = stored.astype(np.float32)
    valid = np.isfinite(values) & (values > _NO_DATA)
    peak = float(values.max(initial=0, where=valid))
    if stored.dtype.kind == "f":  # floats declare no range, so take the smallest usual one that fits
        white = next((top for top in (1, 255, 65535) if peak <= top), peak)
    else:
        white = max(65535, peak)
    levels: np.ndarray = np.where(valid, values, 0) * np.float32(255 / white)

    is_8_bit_made_deeper = white != 255 and np.allclose(levels, np.rint(levels.clip(0)), rtol=0, atol=1e-4)
    if contrast != "fixed" and not is_8_bit_made_deeper:
        if isinstance(contrast, tuple):
            low, high = contrast
        else:
            span = Span(*_range(values, valid), white, stored.dtype.kind == "f")
            low, high = span[:2] if span.is_narrow else (0, 0)
            if isinstance(contrast, Survey):
                contrast.spans.append(span)
                contrast.labelled += _ranges_in(contrast.boxes, values, valid)
        if low < high:
            levels = (np.where(valid, values, low) - low) * np.float32(255 / (high - low))
    return np.rint(levels.clip(0, 255)).astype(np.uint8)


def _ranges_in(boxes: np.ndarray, values: np.ndarray, valid: np.ndarray) -> list[float]:
    """A median would erase a target of a few pixels, so in a small box only one pixel at each end may be dead."""
    ends: list[float] = []
    for left, top, width, height in np.rint(boxes).astype(int).clip(0).tolist():
        inside = slice(top, top + height), slice(left, left + width)
        if valid[inside].sum() > _SMALL_BOX:
            ends += _range(values[inside], valid[inside])
        elif len(ordered := np.sort(values[inside][valid[inside]])) > 1:
            ends += ordered[[1, -2]].tolist()
    return ends


def _range(values: np.ndarray, valid: np.ndarray) -> tuple[float, float]:
    """The darkest and the brightest value. A 3×3 median keeps out dead pixels, and unlike percentiles keeps a
    small hot object in."""
    import cv2

    filled = values if valid.all() else np.where(valid, values, np.median(values[valid]))
    smooth = cv2.medianBlur(np.ascontiguousarray(filled), 3)
    measured = smooth if smooth.min() < smooth.max() else filled
    return float(measured.min()), float(measured.max())
