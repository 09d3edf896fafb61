"""Fitting a run to its data, its machine and its time: `train.auto`, `train.minutes` and `data.tile=auto`."""

from detr.training.auto.choices import Choices
from detr.training.auto.input_size import choose_tile
from detr.training.auto.length import fit_length
from detr.training.auto.machine import Machine
from detr.training.auto.queries import make_room_for_boxes
from detr.training.auto.recipe import choose_flip, choose_recipe
from detr.training.auto.speed import meets_latency
from detr.training.auto.stopwatch import Stopwatch
from detr.training.auto.timings import Trial

__all__ = [
    "Choices",
    "Machine",
    "Stopwatch",
    "Trial",
    "choose_flip",
    "choose_recipe",
    "choose_tile",
    "fit_length",
    "make_room_for_boxes",
    "meets_latency",
]
