"""What the model is shown: the input's size or its tiles, and the ViT's patches."""

import math
from bisect import bisect_right
from typing import Any

import numpy as np

from detr.config import DataConfig
from detr.data.box_sizes import TOO_SMALL, input_sizes
from detr.structures.split import Split
from detr.structures.tiling import OVERLAP
from detr.training.planning.auto.choices import Choices
from detr.training.planning.auto.profile import DataProfile

# A "side" is the square root of an area, in pixels.
_WANTED_BOX, _LEAST_BOX = 32, 20  # the smaller boxes' side at the input: with enough time, and without
_LEAST_SIDE, _MOST_ENLARGED_SIDE = 288, 640
_MOST_SIDE = 1344  # of one pass; beyond it, tiles
_TILE_INPUT = 1024
_WANTED_BOX_IN_TILES = 16  # for data.tile=auto on another config, whose cost grows with the tiles

_PATCH = 16  # input pixels for each of the ViT's patches, at the least
_MOST_PATCH = 30
FEWEST_PATCHES, _MOST_PATCHES = 196, 2304
_CONTEXT_SHARE = 0.2  # of the arithmetic, for computing the frozen features once


def choose_tile(choices: Choices, train: Split) -> Choices:
    """`data.tile=auto`: tiles, if the smaller boxes would be too small at `data.image_size`."""
    config = choices.config.data
    if config.tile != "auto":
        return choices
    data = DataProfile.of(train)
    box, seen = data.small_box * data.side, data.small_box * side_of(train, config)
    scale = (
        min(1.0, _WANTED_BOX_IN_TILES / box) if choices.leaves_open("data.tile_scale") else config.tile_scale
    )
    if box * scale < 1.25 * seen:
        return choices.choose(
            {"data.tile": None}, f"The smaller boxes have {seen:.0f} pixels; tiles would add little."
        )
    tile = round(config.image_size / scale)
    return choices.choose(
        {"data.tile": tile, "data.tile_scale": round(config.image_size / tile, 4)},
        f"The smaller boxes have {box * scale:.0f} pixels in tiles, and would have {seen:.1f} in whole images.",
    )


def choose_input(choices: Choices, data: DataProfile, flop_an_image: float) -> Choices:
    affordable = affordable_patches(_CONTEXT_SHARE * flop_an_image)
    if size_is_open(choices):
        choices = _choose_size(choices, data, affordable=_MOST_PATCH * math.sqrt(affordable))

    patches, tiled = min(affordable, _MOST_PATCHES), bool(choices.config.data.tile_side)
    if tiled or data.small_box * _PATCH * math.sqrt(patches) < TOO_SMALL:
        why = (
            "Its features cannot be cached for tiles" if tiled else "The smaller boxes are far below a patch"
        )
        choices = choices.choose(
            {"model.backbone.context": None}, f"{why}, so a ViT would not repay its time."
        )
    if not choices.config.model.backbone.context:
        return choices.choose({"model.backbone.last_stride": 16})
    return choose_patches(choices, data, patches)


def choose_patches(choices: Choices, data: DataProfile, patches: float) -> Choices:
    side = math.sqrt(math.prod(choices.config.data.resize_rule()(*data.shape)))
    patch = int(np.clip(round(side / math.sqrt(patches)), _PATCH, 128))
    reason = f"The ViT sees about {(side / patch) ** 2:,.0f} patches of an image."
    return choices.choose({"model.backbone.context_patch": patch}, reason)


def size_is_open(choices: Choices) -> bool:
    return not choices.config.data.tile_side and choices.leaves_open("data.image_size")


def wanted_side(choices: Choices, data: DataProfile) -> float:
    """Of a whole image at the input, if time is no concern."""
    side = max(
        _side_for(_WANTED_BOX, data), min(_side_for(_WANTED_BOX * data.detail, data), _MOST_ENLARGED_SIDE)
    )
    return side if _needs_tiles(choices, data) else min(side, _MOST_SIDE)


def choose_side(choices: Choices, data: DataProfile, side: float, remark: str = "") -> Choices:
    """The keys that give a whole image this side at the input."""
    tiled = _needs_tiles(choices, data) and side > _MOST_SIDE
    if tiled and not choices.leaves_open("data.tile_scale"):
        side, remark = choices.config.data.tile_scale * data.side, ""
    reason = f"The smaller boxes, of {data.small_box * data.side:.0f} pixels, get {data.small_box * side:.0f}.{remark}"
    if tiled:
        return choices.choose(
            _tiles(max(data.shape), side / data.side), f"{reason} One pass would be too large."
        )
    return choices.choose(_sizes(choices, data, side), reason).choose({"data.tile": None})


def _choose_size(choices: Choices, data: DataProfile, affordable: float) -> Choices:
    wanted = wanted_side(choices, data)
    side = min(wanted, max(_side_for(_LEAST_BOX, data), affordable))
    return choose_side(choices, data, side, " More time would allow more." if side < wanted else "")


def _needs_tiles(choices: Choices, data: DataProfile) -> bool:
    """The data alone decides between tiles and one pass, so that more time never takes the ViT away."""
    may_tile = choices.config.data.tile == "auto" or choices.leaves_open(
        "data.tile", "data.max_size", "data.resize"
    )
    return may_tile and _side_for(_LEAST_BOX, data) > _MOST_SIDE


def _side_for(box: float, data: DataProfile) -> float:
    """At which the smaller boxes have this side."""
    largest = max(data.side, min(2 * data.side, _MOST_ENLARGED_SIDE))  # enlarging adds cells, but no detail
    return max(_LEAST_SIDE, min(box / data.small_box, largest))


def _sizes(choices: Choices, data: DataProfile, side: float) -> dict[str, Any]:
    config = choices.config.data
    if config.resize == "short_side":
        short = multiple(side / math.sqrt(data.aspect), 32)
        long = multiple(short * data.most_aspect, 32, math.ceil)
    else:  # a square
        short = long = multiple(side * (math.sqrt(data.aspect) if config.resize == "fit" else 1), 32)
    return {"data.image_size": min(short, config.max_size or short), "data.max_size": long}


def _tiles(length: int, scale: float) -> dict[str, Any]:
    """The smallest tiles of which as few span `length` as of the largest allowed."""
    count = 1 + max(0, math.ceil((length * scale - _TILE_INPUT) / (_TILE_INPUT * (1 - OVERLAP))))
    tile = math.ceil(length / (1 + (count - 1) * (1 - OVERLAP))) + 1
    return {"data.tile": tile, "data.tile_scale": round(multiple(tile * scale, 32) / tile, 4)}


def side_of(split: Split, config: DataConfig) -> float:
    return float(np.median(np.sqrt(input_sizes(split, config.input_scale()).prod(1))))


def context_flop(patches: float) -> float:
    """Of one pass through a ViT-S: 12 blocks of width 384."""
    return 12 * patches * (24 * 384**2 + 4 * 384 * patches)


def affordable_patches(flop: float) -> int:
    return max(FEWEST_PATCHES, bisect_right(range(10**6), flop, key=context_flop) - 1)


def multiple(value: float, step: int, rounding: Any = round) -> int:
    return step * max(1, rounding(value / step))
