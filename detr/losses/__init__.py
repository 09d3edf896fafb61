"""Matching, the loss of the classes, and its sum with the tasks' own. All is in float32."""

from detr.losses.criterion import LOSS_PREFIX, Criterion, sum_by_term, total_loss
from detr.structures.matched import Totals

__all__ = ["LOSS_PREFIX", "Criterion", "Totals", "sum_by_term", "total_loss"]
