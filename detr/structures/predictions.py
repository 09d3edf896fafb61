"""What a model returns."""

from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class HungarianMatching:
    """The loss finds the cheapest assignment of queries to boxes, separately for each layer and image."""

    repeats: int = 1  # how many queries each box gets
    class_agnostic: bool = False  # every box counts as class 0


@dataclass(frozen=True)
class DenoisingMatching:
    """Each positive query is a noisy copy of a known box. All other queries are background."""

    groups: int
    queries: list[Tensor]  # for each image, (k,) the positive queries
    targets: list[Tensor]  # for each image, (k,) the box from which each was made
    coverage: float = 1.0  # the share of the batch's boxes that were copied; below 1 on crowded images


Matching = HungarianMatching | DenoisingMatching


@dataclass(frozen=True)
class Outputs:
    """A class and a box for each of Q queries, from each of L layers, in float32."""

    logits: Tensor  # (L, B, Q, classes), and one more column for "no object" under a softmax
    boxes: Tensor  # (L, B, Q, 4): cx, cy, w, h as fractions of the unpadded image
    matching: Matching = field(default_factory=HungarianMatching)  # how the loss pairs them with the targets

    def queries(self, which: slice) -> Self:
        return replace(self, logits=self.logits[:, :, which], boxes=self.boxes[:, :, which])


@dataclass(frozen=True)
class Predictions:
    """The answer is in the last layer of `decoder`. The `auxiliary` outputs only serve the loss."""

    decoder: Outputs
    auxiliary: dict[str, Outputs] = field(default_factory=dict)  # such as "proposals" and "denoising"

    def by_name(self) -> dict[str, Outputs]:
        return {"decoder": self.decoder, **self.auxiliary}
