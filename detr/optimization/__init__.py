"""The optimizer and the learning rate's schedule."""

from detr.optimization.optimizer import build_optimizer
from detr.optimization.schedule import Schedule

__all__ = ["Schedule", "build_optimizer"]
