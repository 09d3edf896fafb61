"""What a loss term is given: one set of outputs, paired with its targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from detr.ops.boxes import iou_and_giou, to_corners
from detr.structures.batch import Targets
from detr.structures.instances import Instances
from detr.structures.predictions import Outputs


@dataclass(frozen=True, eq=False)
class Matches(Instances):
    """Pairs of a query and a true box. Every column is (pairs,)."""

    layers: Tensor
    images: Tensor
    queries: Tensor
    targets: Tensor  # indices into the batch's boxes, image after image
    quality: Tensor | None = None  # from 0 to 1, where the assignment gives some pairs more say than others

    @property
    def index(self) -> tuple[Tensor, Tensor, Tensor]:
        """Selects the matched queries from a tensor of shape (L, B, Q, ...)."""
        return self.layers, self.images, self.queries

    def in_every_layer(self, layers: int) -> "Matches":
        """From the matches of layer 0."""
        return Matches.join([replace(self, layers=self.layers + layer) for layer in range(layers)])


@dataclass(frozen=True)
class Totals:
    """What one optimizer step sees, over all its micro-batches and processes, divided by the number of processes."""

    boxes: float
    images: float

    @classmethod
    def of(cls, targets: Sequence[Targets]) -> Self:
        return cls(boxes=sum(map(len, targets)), images=len(targets))


@dataclass(frozen=True)
class Matched:
    outputs: Outputs
    matches: Matches
    targets: Targets  # one row for each match, without further shapes
    normaliser: float  # the step's positives in one layer; dividing by it makes a sum a mean
    totals: Totals
    union: "Matched | None" = None  # with the pairs of all layers, if the boxes are to learn from those
    matched_share: float = 0.0  # of the decoder's queries, those that are in that union

    @property
    def for_boxes(self) -> "Matched":
        return self.union or self

    @cached_property
    def boxes(self) -> Tensor:
        """(pairs, 4) the predicted box of each match."""
        return self.outputs.boxes[self.matches.index]

    @cached_property
    def iou_and_giou(self) -> tuple[Tensor, Tensor]:
        return iou_and_giou(to_corners(self.boxes), to_corners(self.targets.boxes))

    @property
    def quality(self) -> Tensor:
        """(pairs,) the score that each match should get: as its assignment says, or else its IoU."""
        return self.iou_and_giou[0].detach() if self.matches.quality is None else self.matches.quality

    def mean_by_layer(self, values: Tensor) -> Tensor:
        """From (pairs,) to (L,): this micro-batch's share of each layer's mean over the step."""
        if self.matches.quality is not None:
            values = values * self.matches.quality
        layers = torch.arange(len(self.outputs.logits), device=values.device)
        return ((self.matches.layers == layers[:, None]) * values).sum(1) / self.normaliser
