"""Matching and losses, all in float32."""

from detr.losses.criterion import Criterion, Totals, total_loss

__all__ = ["Criterion", "Totals", "total_loss"]
