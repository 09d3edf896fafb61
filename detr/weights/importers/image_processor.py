"""The preprocessing that a transformers image processor's settings describe."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detr.errors import InputError, first_line
from detr.io.events import log
from detr.structures.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from detr.structures.resize import Fit, Resize, ShortSide, Stretch
from detr.structures.settings_schema import LARGEST_SIDE, SMALLEST_SIDE

_BILINEAR = 2  # Pillow's number for it


def following_processor(usual: Preprocessing, settings: Mapping[str, Any], file: Path) -> Preprocessing:
    """`usual` is the family's own, and stands for whatever the settings leave out."""
    given = {key: value for key, value in settings.items() if value is not None}
    if not given.get("do_resize", True) or given.get("resample", _BILINEAR) != _BILINEAR:
        log.warning("%s asks for no resizing, or for another filter. Images are resized bilinearly.", file)
    try:
        mean, std = np.zeros(3), np.ones(3)
        if given.get("do_normalize", any(usual.mean)):
            mean, std = (
                mean + given.get("image_mean", IMAGENET_MEAN),
                std * given.get("image_std", IMAGENET_STD),
            )
        # Ours apply to pixels from 0 to 1, and theirs to pixels from 0 to this.
        white = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
        if not (white > 0 and (std > 0).all()):
            raise ValueError("a scale is not above 0")
        return replace(
            usual,
            resize=_resize(given, usual) if "size" in given else usual.resize,
            mean=tuple((mean / white).round(10).tolist()),
            std=tuple((std / white).round(10).tolist()),
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The size or the normalisation in {file} cannot be read ({first_line(error)}). Correct it, or save the "
            "image processor again."
        ) from error


def _resize(settings: Mapping[str, Any], usual: Preprocessing) -> Resize:
    size = settings["size"]
    if isinstance(size, int):
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    if size.get("shortest_edge"):
        return ShortSide(_side(size["shortest_edge"]), _side(size.get("longest_edge") or 1333))
    if size.get("height"):
        return Stretch((_side(size["height"]), _side(size["width"])))
    box = _side(size["max_height"]), _side(size["max_width"])
    return Fit(box) if settings.get("pad_size") or usual.stretch else ShortSide(*sorted(box))


def _side(value: Any) -> int:
    if not SMALLEST_SIDE <= value <= LARGEST_SIDE:
        raise ValueError(f"a side of {value} pixels")
    return int(value)
