"""`train.latency_ms`: the most accurate model whose export meets it.

Time goes first to pixels, until the smaller boxes have enough; and what is then left to a ViT, or else to width.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from detr.config import Config
from detr.deploy.latency import Latency
from detr.errors import InputError
from detr.structures.split import Split
from detr.training.planning.auto.capacity import choose_mobilenet, of_width
from detr.training.planning.auto.choices import Choices
from detr.training.planning.auto.input_size import (
    FEWEST_PATCHES,
    affordable_patches,
    choose_patches,
    choose_side,
    context_flop,
    side_of,
    size_is_open,
    wanted_side,
)
from detr.training.planning.auto.profile import DataProfile
from detr.training.planning.auto.queries import choose_queries
from detr.training.planning.auto.search import largest_within

Timer = Callable[[Config], Latency]

_NARROW, _WIDE = 64, 96
_SMALLEST_SIDE = 96
_MARGIN = 1.04  # for the error of a measurement
# These only rule out models that are not worth timing.
_MOST_FLOP_A_MS = 1.5e8  # of one core
_LEAST_COST_OF_WIDTH, _LEAST_COST_OF_THE_BEST = 1.15, 1.2  # as multiples of the narrow model's


def choose_for_latency(
    choices: Choices, best: Choices, train: Split, val: Split, budget: float, timer: Timer
) -> Choices:
    """`best` are `choices` with the model that would be trained without a limit."""
    models, limit = _SmallModels(choices, DataProfile.of(train), train, val, budget), _limit(choices)
    wanted = wanted_side(choices, models.data)
    least = _SMALLEST_SIDE if size_is_open(choices) else wanted

    def ms(candidate: Choices) -> float:
        return timer(candidate.config).ms

    pixels = largest_within(limit, lambda pixels: ms(models.plan(math.sqrt(pixels))), least**2, wanted**2)
    if pixels is None:
        raise _too_slow(choices, timer(models.plan(least).config))
    chosen = models.plan(math.sqrt(pixels))
    spare = limit - ms(chosen) if pixels == wanted**2 else 0

    backbone, side = best.config.model.backbone, side_of(train, best.config.data)
    patches = (side / backbone.context_patch) ** 2 if backbone.context else 0
    least_of_best = _LEAST_COST_OF_THE_BEST * ms(chosen) + context_flop(patches) / _MOST_FLOP_A_MS
    if spare and least_of_best < limit and ms(best) <= limit:
        chosen = best
    elif (
        patches
        and context_flop(FEWEST_PATCHES) < spare * _MOST_FLOP_A_MS
        and (
            fitting := largest_within(
                limit,
                lambda count: ms(models.plan(side, patches=count)),
                FEWEST_PATCHES,
                max(FEWEST_PATCHES, min(patches, affordable_patches(spare * _MOST_FLOP_A_MS))),
            )
        )
    ):
        chosen = models.plan(side, patches=fitting)
    elif spare and _LEAST_COST_OF_WIDTH * ms(chosen) < limit and ms(models.plan(wanted, _WIDE)) <= limit:
        chosen = models.plan(wanted, _WIDE)
    return chosen.noting(f"Its export will take about {timer(chosen.config)}.")


def meets_latency(choices: Choices, timer: Timer) -> bool:
    return timer(choices.config).ms <= (choices.config.train.latency_ms or math.inf)


@dataclass(frozen=True)
class _SmallModels:
    choices: Choices
    data: DataProfile
    train: Split
    val: Split
    budget: float

    def plan(self, side: float, width: int = _NARROW, patches: float = 0) -> Choices:
        choices, data = self.choices, self.data
        if size_is_open(choices):
            is_less = side < 0.99 * wanted_side(choices, data)
            choices = choose_side(
                choices, data, side, " A higher train.latency_ms would allow more." * is_less
            )
        values = of_width(width, choices) | {"model.decoder_layers": 1, "model.edge_search": 1}
        choices = choices.choose(
            values | ({} if patches else {"model.backbone.context": None}), "For train.latency_ms."
        )
        if choices.config.model.backbone.context:
            choices = choose_patches(choices, data, patches or FEWEST_PATCHES)
        choices = choose_queries(choices, self.train, self.val)
        return choose_mobilenet(choices, data, side_of(self.train, choices.config.data), self.budget)


def _limit(choices: Choices) -> float:
    return (choices.config.train.latency_ms or math.inf) / _MARGIN


def _too_slow(choices: Choices, least: Latency) -> InputError:
    own = sorted(key for key in choices.own if key.startswith(("model.", "data.image_size", "data.tile")))
    return InputError(
        f"No model meets train.latency_ms={choices.config.train.latency_ms:g} here: the fastest takes {least}. "
        f"Set it to {math.ceil(least.ms * _MARGIN**3)} or more"
        + (f", or leave out {', '.join(own)}." if own else ".")
    )
