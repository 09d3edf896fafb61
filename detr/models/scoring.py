"""The two ways in which logits become scores."""

from typing import Protocol

import torch
from torch import Tensor


class Scoring(Protocol):
    has_no_object_row: bool  # the class heads have one more row, the last

    def best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """From logits (B, Q, rows), the scores, labels and queries (B, count) of the best detections, best first."""
        ...


class SigmoidScoring:
    """Every pair of a query and a class is a detection."""

    has_no_object_row = False

    def best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        classes, flat = logits.shape[-1], logits.flatten(1)
        best, pairs = flat.topk(torch.sym_min(count, flat.shape[1]))
        scores, queries = best.sigmoid(), torch.div(pairs, classes, rounding_mode="trunc")
        return scores, pairs - queries * classes, queries


class SoftmaxScoring:
    """Every query is one detection, of its likeliest class."""

    has_no_object_row = True

    def best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        scores, labels = logits.softmax(-1)[..., :-1].max(-1)
        scores, queries = scores.topk(torch.sym_min(count, scores.shape[1]))
        return scores, labels.gather(1, queries), queries
