"""The learning rate's schedule."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import torch

from detr.config import TrainConfig


@dataclass(frozen=True)
class Schedule:
    """The learning rate as a function of the config and the optimizer step, so that it has no state to save.

    It is laid out for the length that the run began with. After each change in `train.course`, what is left of it
    is stretched over the steps that are then left.
    """

    config: TrainConfig
    total_steps: int
    total_batch: int

    def learning_rate(self, step: int) -> float:
        config, length, place = self.config, self._course()[0][1], self._place(step)
        rate = config.lr * math.sqrt(self.total_batch / (config.lr_batch or self.total_batch))
        warmup = min(config.warmup_steps, length // 10)
        if place < warmup:
            rate *= 0.001 + 0.999 * place / warmup
        marks = [round(share * length) for share in config.decay_at]
        if config.schedule == "step":
            return rate * 0.1 ** sum(place >= mark for mark in marks)
        start = max(warmup, min(marks, default=0))
        progress = min(1.0, max(0, place - start) / max(1, length - start))
        if config.schedule == "linear":
            return rate * (0.01 + 0.99 * (1 - progress))
        return rate * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)

    def apply(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate(step) * group["factor"]

    def rounds_due(self, step: int) -> int:
        """How many of `train.labelling_at` are past."""
        return sum(self._place(step) >= share * self._course()[0][1] for share in self.config.labelling_at)

    def length_at(self, step: int) -> int:
        """The steps that the run was to have when it had taken `step`."""
        return next(length for start, length in reversed(self._course()) if start <= step)

    def changed(self, step: int, length: int, steps_per_epoch: int) -> Self:
        """The same before `step`, and `length` steps long."""
        course = [*self._course(), [step, length]]
        epochs = round(length / steps_per_epoch, len(str(steps_per_epoch)) + 1)
        return replace(self, config=replace(self.config, course=course, epochs=epochs), total_steps=length)

    @property
    def is_steered(self) -> bool:
        """With other epochs or another batch than the run had that recorded it, a course is void."""
        return bool(self.config.course) and self.config.course[-1][1] == self.total_steps

    def _course(self) -> list[list[int]]:
        return self.config.course if self.is_steered else [[0, self.total_steps]]

    def _place(self, step: int) -> float:
        """The step of the first length at which the run stands."""
        course, place = self._course(), 0.0
        for (start, length), (end, _) in pairwise([*course, [step, 0]]):
            if start < step:
                place += (min(step, end) - start) * ((course[0][1] - place) / max(1, length - start))
        return place
