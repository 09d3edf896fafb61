"""Matching and losses, all in float32."""

from detr.losses.criterion import Criterion, sum_by_term, total_loss
from detr.losses.matched import Totals
from detr.losses.terms import LOSS_PREFIX

__all__ = ["LOSS_PREFIX", "Criterion", "Totals", "sum_by_term", "total_loss"]
