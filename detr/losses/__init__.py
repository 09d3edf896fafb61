"""Matching and losses, all in float32."""

from detr.losses.criterion import Criterion, sum_by_term, total_loss
from detr.losses.matched import Totals

__all__ = ["Criterion", "Totals", "sum_by_term", "total_loss"]
