"""`train.auto`: the input, the model's size and what is frozen, from the data and the arithmetic that the time buys.

These choices need only rough costs. `length.py` then times the chosen model, and fits the epochs to it.
"""

import math
import re
from bisect import bisect_right
from typing import Any

import numpy as np

from detr.checkpoints import TrainedModel
from detr.config import DataConfig, read_config
from detr.config.schema import values_of
from detr.data.box_sizes import TOO_SMALL, input_sizes
from detr.structures.split import Split
from detr.structures.tiling import OVERLAP
from detr.training.auto.choices import Choices
from detr.training.auto.machine import Machine
from detr.training.auto.profile import DataProfile
from detr.training.auto.queries import choose_queries
from detr.training.precision import launchers_precision

# A "side" is the square root of an area, in pixels.
_WANTED_BOX, _LEAST_BOX = 32, 20  # the smaller boxes' side at the input: with enough time, and without
_LEAST_SIDE, _MOST_ENLARGED_SIDE = 288, 640
_MOST_SIDE = 1344  # of one pass; beyond it, tiles
_TILE_INPUT = 1024
_WANTED_BOX_IN_TILES = 16  # for data.tile=auto on another config, whose cost grows with the tiles

_PATCH = 16  # input pixels for each of the ViT's patches, at the least
_MOST_PATCH = 30
_FEWEST_PATCHES, _MOST_PATCHES = 196, 2304
_CONTEXT_SHARE = 0.2  # of the arithmetic, for computing the frozen features once
_FLOP_A_PIXEL = 1e5  # of a training step, without the ViT
_WIDER_FROM = 2.5e14  # FLOP: about 40 minutes of two cores
# A step of the largest plan takes about four times as long as one of the middle plan. In equal times, it draws
# level a little short of this many samples; see docs/auto.md.
_SAMPLES_TO_THAW, _EPOCHS_TO_THAW = 15_000, 12

_TO_STRIDE_16 = {"model.backbone.last_stride": 16}
_THAWED = {"model.backbone.frozen_stride": 0, "model.backbone.freeze_context": False}

_SIDED = re.compile(r"(?<![A-Za-z])(left|right|LEFT|RIGHT)(?![a-z])|(Left|Right)(?![a-z])|[左右]")
_MIRRORED_LETTERS = {"b": "d", "p": "q"}
_LEAST_CROP = 160
_PIXELS_A_STEP = 220_000
_MOST_CACHE_GB = 8


def choose_recipe(
    choices: Choices, train: Split, val: Split, machine: Machine, source: TrainedModel | None
) -> Choices:
    """`source` is the model that is fine-tuned."""
    choices = choices.noting(
        f"This machine multiplies float32 matrices at {machine.matrix_rate / 1e9:,.0f} GFLOP/s."
    )
    choices = choices.choose(
        {"data.cache_gb": min(_MOST_CACHE_GB, round(machine.memory / 4e9, 1))},
        "At most a quarter of the memory.",
    )
    if machine.has_fast_bf16 and launchers_precision() == "no":
        choices = choices.choose({"train.precision": "bf16"}, "This machine computes much faster in it.")
    data, settings = DataProfile.of(train), choices.config.train
    budget = machine.flop_in(settings.minutes or 0, settings.precision)
    if source and choices.config.train.init_mode != "backbone":
        if source.config.query_source != read_config("auto").model.query_source:
            return _as_finetune(choices)
        choices = choose_queries(choose_tile(choices, train), train, val, least=source.config.queries)
        choices = _choose_what_is_frozen(choices, data, _side(train, choices.config.data), budget)
    else:
        if not choices.leaves_open("data.image_size"):
            choices = choose_tile(choices, train)
        choices = choose_queries(_choose_input(choices, data, budget / (len(train) + len(val))), train, val)
        choices = _choose_capacity(choices, data, _side(train, choices.config.data), budget)
    return _choose_samples(choices, data, _side(train, choices.config.data), machine.processes)


def choose_tile(choices: Choices, train: Split) -> Choices:
    """`data.tile=auto`: tiles, if the smaller boxes would be too small at `data.image_size`."""
    config = choices.config.data
    if config.tile != "auto":
        return choices
    data = DataProfile.of(train)
    box, seen = data.small_box * data.side, data.small_box * _side(train, config)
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


def choose_flip(choices: Choices, train: Split) -> Choices:
    """In a mirror, a left hand is a right one and a b is a d, and they would keep their labels."""
    names = train.classes.names
    sided = [name for name in names if _SIDED.search(name) or _MIRRORED_LETTERS.get(name) in names]
    if not sided or not choices.config.data.flip:
        return choices
    return choices.choose({"data.flip": False}, f"A mirror would change the class {sided[0]}.")


def _choose_input(choices: Choices, data: DataProfile, flop_an_image: float) -> Choices:
    """The input's size or its tiles, and how finely the ViT sees it."""
    affordable = _affordable_patches(_CONTEXT_SHARE * flop_an_image)
    if not choices.config.data.tile_side and choices.leaves_open("data.image_size"):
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
        return choices.choose(_TO_STRIDE_16)
    side = math.sqrt(math.prod(choices.config.data.resize_rule()(*data.shape)))
    patch = int(np.clip(round(side / math.sqrt(patches)), _PATCH, 128))
    reason = f"The ViT sees about {(side / patch) ** 2:,.0f} patches of an image."
    return choices.choose({"model.backbone.context_patch": patch}, reason)


def _choose_size(choices: Choices, data: DataProfile, affordable: float) -> Choices:
    """The data alone decides between tiles and one pass, so that more time never takes the ViT away."""
    largest = max(data.side, min(2 * data.side, _MOST_ENLARGED_SIDE))  # enlarging adds cells, but no detail
    least, wanted = (
        max(_LEAST_SIDE, min(box / data.small_box, largest)) for box in (_LEAST_BOX, _WANTED_BOX)
    )
    config = choices.config.data
    may_tile = config.tile == "auto" or choices.leaves_open("data.tile", "data.max_size", "data.resize")
    tiled = may_tile and least > _MOST_SIDE
    wanted = wanted if tiled else min(wanted, _MOST_SIDE)
    side = min(wanted, max(least, affordable))
    if tiled and not choices.leaves_open("data.tile_scale"):
        side = wanted = config.tile_scale * data.side

    reason = (
        f"The smaller boxes, of {data.small_box * data.side:.0f} pixels, get {data.small_box * side:.0f}."
    )
    reason += " More time would allow more." if side < wanted else ""
    if tiled:
        return choices.choose(
            _tiles(max(data.shape), side / data.side), f"{reason} One pass would be too large."
        )
    return choices.choose(_sizes(choices, data, side), reason).choose({"data.tile": None})


def _sizes(choices: Choices, data: DataProfile, side: float) -> dict[str, Any]:
    config = choices.config.data
    if config.resize == "short_side":
        short = _multiple(side / math.sqrt(data.aspect), 32)
        long = _multiple(short * data.most_aspect, 32, math.ceil)
    else:  # a square
        short = long = _multiple(side * (math.sqrt(data.aspect) if config.resize == "fit" else 1), 32)
    return {"data.image_size": min(short, config.max_size or short), "data.max_size": long}


def _tiles(length: int, scale: float) -> dict[str, Any]:
    """The smallest tiles of which as few span `length` as of the largest allowed."""
    count = 1 + max(0, math.ceil((length * scale - _TILE_INPUT) / (_TILE_INPUT * (1 - OVERLAP))))
    tile = math.ceil(length / (1 + (count - 1) * (1 - OVERLAP))) + 1
    return {"data.tile": tile, "data.tile_scale": round(_multiple(tile * scale, 32) / tile, 4)}


def _choose_capacity(choices: Choices, data: DataProfile, side: float, budget: float) -> Choices:
    if _can_train_everything(choices, data, side, budget):
        values = _of_width(192, choices) | {"model.decoder_layers": 3} | _TO_STRIDE_16 | _THAWED
        choices = choices.choose(values, "There is time to train a larger model, and all of it.")
    elif budget >= _WIDER_FROM:
        choices = choices.choose(_of_width(128, choices) | _TO_STRIDE_16, "There is time for a larger model.")
    else:
        choices = choices.choose(_of_width(choices.config.model.width, choices))
    last_stride = choices.config.model.backbone.last_stride or 32
    return choices.choose({"model.backbone.maps": max(1, int(math.log2(last_stride / 4)))})  # from stride 8


def _choose_what_is_frozen(choices: Choices, data: DataProfile, side: float, budget: float) -> Choices:
    """For a model that is fine-tuned: the time of its own run says nothing about this one's."""
    if _can_train_everything(choices, data, side, budget):
        return choices.choose(_THAWED, "There is time to train all of the model.")
    usual = values_of(read_config("auto"))
    return choices.choose({key: usual[key] for key in _THAWED})


def _can_train_everything(choices: Choices, data: DataProfile, side: float, budget: float) -> bool:
    backbone = choices.config.model.backbone
    context = 3 * _context_flop((side / backbone.context_patch) ** 2) if backbone.context else 0
    samples = budget / (context + 3 * _FLOP_A_PIXEL * side**2)
    return samples >= max(_SAMPLES_TO_THAW, _EPOCHS_TO_THAW * data.images)


def _of_width(width: int, choices: Choices) -> dict[str, Any]:
    width = width if choices.leaves_open("model.width", "model.heads") else choices.config.model.width
    return {"model.width": width, "model.heads": width // 32, "model.feedforward": 4 * width}


def _choose_samples(choices: Choices, data: DataProfile, side: float, processes: int) -> Choices:
    """Crops spend the time where the objects are. They must hold the largest boxes whole."""
    config, pixels = choices.config.data, side**2
    if config.preset == "crops":
        crop = max(_LEAST_CROP, _multiple(data.large_box * side, 32, math.ceil))
        if crop < 0.9 * min(config.resize_rule().sides[0], side):
            reason = f"Nearly all boxes are shorter than {data.large_box * side:.0f} pixels."
            choices = choices.choose({"data.crop": crop}, reason)
        pixels = min(pixels, (choices.config.data.crop or config.resize_rule().sides[1]) ** 2)
    # Batch norm needs a few images in each process.
    batch = int(np.clip(round(_PIXELS_A_STEP / pixels / processes), 4, 8))
    return choices.choose(
        {"train.batch_size": batch}, "A short run gains more from many steps than from large ones."
    )


def _as_finetune(choices: Choices) -> Choices:
    """A model of another kind keeps its architecture, and needs gentler settings than a new one."""
    ours, theirs = values_of(read_config("auto")), values_of(read_config("finetune"))
    planned = (
        "train.auto",
        "train.minutes",
        "train.init_mode",
        "train.epochs",
        "train.eval_every",
        "train.nms",
        "train.max_epochs",
    )
    values = {
        key: value
        for key, value in theirs.items()
        if value != ours[key] and key not in planned and (key.startswith("train.") or key == "data.preset")
    }
    return choices.choose(
        values, "As in the config finetune, since train.init_from is another kind of model."
    )


def _side(split: Split, config: DataConfig) -> float:
    return float(np.median(np.sqrt(input_sizes(split, config.input_scale()).prod(1))))


def _context_flop(patches: float) -> float:
    """Of one pass through a ViT-S: 12 blocks of width 384."""
    return 12 * patches * (24 * 384**2 + 4 * 384 * patches)


def _affordable_patches(flop: float) -> int:
    return max(_FEWEST_PATCHES, bisect_right(range(10**6), flop, key=_context_flop) - 1)


def _multiple(value: float, step: int, rounding: Any = round) -> int:
    return step * max(1, rounding(value / step))
