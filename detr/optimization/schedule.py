"""The learning rate's schedule."""

import math
from dataclasses import dataclass

import torch

from detr.config import TrainConfig


@dataclass(frozen=True)
class Schedule:
    """The learning rate as a function of the optimizer step alone, so that it has no state to save."""

    config: TrainConfig
    total_steps: int
    total_batch: int

    def learning_rate(self, step: int) -> float:
        config = self.config
        rate = config.lr * math.sqrt(self.total_batch / (config.lr_batch or self.total_batch))
        warmup = min(config.warmup_steps, self.total_steps // 10)
        if step < warmup:
            rate *= 0.001 + 0.999 * step / warmup
        marks = [round(share * self.total_steps) for share in config.decay_at]
        if config.schedule == "step":
            return rate * 0.1 ** sum(step >= mark for mark in marks)
        start = max(warmup, min(marks, default=0))
        progress = min(1.0, max(0, step - start) / max(1, self.total_steps - start))
        if config.schedule == "linear":
            return rate * (0.01 + 0.99 * (1 - progress))
        return rate * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)

    def apply(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate(step) * group["factor"]
