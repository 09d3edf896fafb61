"""Fitting a run to its data, its machine and its time: `train.auto`, `train.minutes` and `data.tile=auto`."""

from detr.training.planning.auto.choices import Choices
from detr.training.planning.auto.input_size import choose_tile
from detr.training.planning.auto.length import fit_length
from detr.training.planning.auto.machine import Machine
from detr.training.planning.auto.queries import make_room_for_boxes
from detr.training.planning.auto.recipe import choose_flip, choose_recipe, choose_regularization
from detr.training.planning.auto.speed import meets_latency
from detr.training.planning.auto.stopwatch import Stopwatch
from detr.training.planning.auto.timings import Trial

__all__ = [
    "Choices",
    "Machine",
    "Stopwatch",
    "Trial",
    "choose_flip",
    "choose_recipe",
    "choose_regularization",
    "choose_tile",
    "fit_length",
    "make_room_for_boxes",
    "meets_latency",
]
