"""What a model returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class HungarianMatching:
    """The loss finds the cheapest assignment of queries to boxes, separately for each layer and image."""

    repeats: int = 1  # how many queries each box gets
    class_agnostic: bool = False  # every box counts as class 0
    groups: int = 1  # the queries are this many sets, one after another, and each is matched by itself


@dataclass(frozen=True)
class DenoisingMatching:
    """Each positive query is a noisy copy of a known box. All other queries are background."""

    groups: int
    images: Tensor  # (k,) of each positive query
    queries: Tensor  # (k,) its place there
    targets: Tensor  # (k,) the box from which it was made, among the batch's, image after image
    coverage: float = 1.0  # the share of the batch's boxes that were copied; below 1 on crowded images


@dataclass(frozen=True)
class TaskAlignedMatching:
    """There is one query for each of S tokens, and a box gets several of those that lie inside it."""

    centres: Tensor  # (B, S, 2): x and y as fractions of the unpadded image
    sizes: Tensor  # (B, S, 2): of each token's cell, likewise; the first token is of the finest level
    padding: Tensor  # (B, S) bool


Matching = HungarianMatching | DenoisingMatching | TaskAlignedMatching


@dataclass(frozen=True)
class EdgeDistributions:
    """For each query, how far the left, top, right and bottom edge of its box lie from its origin."""

    logits: Tensor  # (L, B, Q, 4, bins)
    bins: Tensor  # (bins,) rising distances, in `units`
    origins: Tensor  # (B, Q, 2): x and y as fractions of the unpadded image
    units: Tensor  # (B, Q, 2) likewise

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(-1)

    def corners(self) -> Tensor:
        """(L, B, Q, 4): each edge at the mean of its distribution (GFL, arXiv 2006.04388)."""
        distances = (self.probabilities * self.bins).sum(-1)
        low, high = (
            self.origins - distances[..., :2] * self.units,
            self.origins + distances[..., 2:] * self.units,
        )
        return torch.cat([low, high], -1)

    def queries(self, which: slice) -> Self:
        return replace(
            self, logits=self.logits[:, :, which], origins=self.origins[:, which], units=self.units[:, which]
        )


class RefinedEdges(EdgeDistributions):
    """Each layer refines the distributions of the one before, so that the last can teach the others (D-FINE)."""


@dataclass(frozen=True)
class Outputs:
    """A class and a box for each of Q queries, from each of L layers, in float32."""

    logits: Tensor  # (L, B, Q, classes), and one more column for "no object" under a softmax
    boxes: Tensor  # (L, B, Q, 4): cx, cy, w, h as fractions of the unpadded image
    matching: Matching = field(default_factory=HungarianMatching)  # how the loss pairs them with the targets
    edges: EdgeDistributions | None = None  # where the boxes are the means of distributions
    weight: float = 1.0  # of their loss
    initial: "Outputs | None" = None  # the boxes around which distributions are refined, as one more layer
    content: Tensor | None = None  # (B, Q, C): what a decoder's last heads have read
    by_task: dict[str, Any] = field(default_factory=dict)  # the `HeadOutputs` of further shapes

    @property
    def has_classes(self) -> bool:
        """False for outputs that only place boxes, whose logits have no column."""
        return self.logits.shape[-1] > 0

    def queries(self, which: slice) -> Self:
        return replace(
            self,
            logits=self.logits[:, :, which],
            boxes=self.boxes[:, :, which],
            edges=self.edges and self.edges.queries(which),
            initial=self.initial and self.initial.queries(which),
            content=None if self.content is None else self.content[:, which],
        )


@dataclass(frozen=True)
class Predictions:
    """The answer is in the last layer of `decoder`. The `auxiliary` outputs only serve the loss."""

    decoder: Outputs
    auxiliary: dict[str, Outputs] = field(default_factory=dict)  # such as "proposals" and "denoising"

    def by_name(self) -> dict[str, Outputs]:
        named = {"decoder": self.decoder, **self.auxiliary}
        return named | {
            f"{name}_initial": replace(outputs.initial, matching=outputs.matching)
            for name, outputs in named.items()
            if outputs.initial
        }
