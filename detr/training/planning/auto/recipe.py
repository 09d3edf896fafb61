"""`train.auto`: the input, the model's size and what is frozen, from the data and the arithmetic that the time buys.

These choices need only rough costs. `length.py` then times the chosen model, and fits the epochs to it.
"""

import math
import re

import numpy as np

from detr.config import DataConfig, ModelConfig, read_config
from detr.config.schema import values_of
from detr.structures.split import Split
from detr.training.planning.auto.capacity import choose_capacity, choose_what_is_frozen
from detr.training.planning.auto.choices import Choices
from detr.training.planning.auto.input_size import choose_input, choose_tile, multiple, side_of
from detr.training.planning.auto.machine import Machine
from detr.training.planning.auto.profile import DataProfile
from detr.training.planning.auto.queries import choose_queries
from detr.training.planning.auto.speed import Timer, choose_for_latency
from detr.training.planning.precision import launchers_precision
from detr.weights.trained import TrainedModel

_SIDED = re.compile(r"(?<![A-Za-z])(left|right|LEFT|RIGHT)(?![a-z])|(Left|Right)(?![a-z])|[左右]")
_MIRRORED_LETTERS = {"b": "d", "p": "q"}
_LEAST_CROP = 128
_SMALL_CROP, _NEGATIVES = 0.05, 0.2  # of an image's pixels, and of the crops
_PIXELS_A_STEP = 220_000
_MOST_CACHE_GB = 8
_REGULARIZED_PASSES = (8, 24)  # over all pixels: where regularization begins, and where it is full
_MOST_DECAY_FACTOR, _MOST_CONTEXT_DROPOUT = 10, 0.4


def choose_recipe(
    choices: Choices,
    train: Split,
    val: Split,
    machine: Machine,
    source: TrainedModel | None,
    timer: Timer | None = None,
) -> Choices:
    """`source` is the model that is fine-tuned. `timer` is needed for `train.latency_ms`."""
    choices = choices.noting(
        f"This machine multiplies float32 matrices at {machine.matrix_rate / 1e9:,.0f} GFLOP/s."
    )
    choices = choices.choose(
        {"data.cache_gb": min(_MOST_CACHE_GB, round(machine.memory / 4e9, 1))},
        "At most a quarter of the memory.",
    )
    if machine.fast_precision and launchers_precision() == "no":
        choices = choices.choose(
            {"train.precision": machine.fast_precision}, "This machine computes much faster in it."
        )
    data, settings = DataProfile.of(train), choices.config.train
    budget = machine.flop_in(settings.minutes or 0, settings.precision)
    if source:
        if not _is_ours(source.config):
            return _as_finetune(choices)
        choices = choose_queries(choose_tile(choices, train), train, val, least=source.config.queries)
        choices = choose_what_is_frozen(choices, data, side_of(train, choices.config.data), budget)
    else:
        if not choices.leaves_open("data.image_size"):
            choices = choose_tile(choices, train)
        best = choose_queries(choose_input(choices, data, budget / (len(train) + len(val))), train, val)
        best = choose_capacity(best, data, side_of(train, best.config.data), budget)
        choices = choose_for_latency(choices, best, train, val, budget, timer) if timer else best
    return _choose_samples(choices, data, side_of(train, choices.config.data), machine.processes)


def choose_flip(choices: Choices, train: Split) -> Choices:
    """In a mirror, a left hand is a right one and a b is a d, and they would keep their labels."""
    names = train.classes.names
    sided = [name for name in names if _SIDED.search(name) or _MIRRORED_LETTERS.get(name) in names]
    if not sided or not choices.config.data.flip:
        return choices
    return choices.choose({"data.flip": False}, f"A mirror would change the class {sided[0]}.")


def _choose_samples(choices: Choices, data: DataProfile, side: float, processes: int) -> Choices:
    """Crops spend the time where the objects are. They must hold most boxes whole."""
    config = choices.config.data
    if config.preset == "crops":
        crop = max(_LEAST_CROP, multiple(data.large_box * side, 32, math.ceil))
        if crop < 0.9 * min(config.resize_rule().sides[0], side):
            reason = f"Most boxes are shorter than {data.large_box * side:.0f} pixels."
            choices = choices.choose({"data.crop": crop}, reason)
        if _sample_pixels(choices.config.data, side) < _SMALL_CROP * side**2:
            choices = choices.choose(
                {"data.negatives": _NEGATIVES},
                "Such small crops would seldom meet what only looks like an object.",
            )
    # Batch norm needs a few images in each process.
    batch = int(np.clip(round(_PIXELS_A_STEP / _sample_pixels(choices.config.data, side) / processes), 4, 16))
    return choices.choose(
        {"train.batch_size": batch}, "A short run gains more from many steps than from large ones."
    )


def _sample_pixels(config: DataConfig, side: float) -> float:
    """Of an image whose side at the input is `side`."""
    return (
        min(side, config.crop or config.resize_rule().sides[1]) if config.preset == "crops" else side
    ) ** 2


def choose_regularization(choices: Choices, train: Split) -> Choices:
    """Once the length is known. What keeps a long run from learning its images by heart only slows a short one."""
    config = choices.config
    if config.data.preset != "crops" or not _is_ours(config.model):
        return choices
    side = side_of(train, config.data)
    passes = config.train.epochs_for(len(train)) * _sample_pixels(config.data, side) / side**2
    strength = round(float(np.interp(math.log(passes), np.log(_REGULARIZED_PASSES), [0, 1])), 1)
    values = {
        "data.distortion": strength,
        "train.weight_decay": round(config.train.weight_decay * _MOST_DECAY_FACTOR**strength, 3),
    }
    if config.model.backbone.context:
        values["model.backbone.context_dropout"] = round(_MOST_CONTEXT_DROPOUT * strength, 2)
    reason = f"Every pixel will be seen about {passes:.0f} times, so the model could overfit."
    return choices.choose(values, reason if strength else None)


def _is_ours(model: ModelConfig) -> bool:
    return model.query_source == read_config("auto").model.query_source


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
        "train.latency_ms",
    )
    values = {
        key: value
        for key, value in theirs.items()
        if value != ours[key] and key not in planned and (key.startswith("train.") or key == "data.preset")
    }
    return choices.choose(
        values, "As in the config finetune, since train.init_from is another kind of model."
    )
