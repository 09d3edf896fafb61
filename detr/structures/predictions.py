"""What a model returns."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class Guesses:
    """A class and a box for each of Q queries, from each of L layers, in float32."""

    logits: Tensor  # (L, B, Q, classes), and one more column for "no object" under a softmax
    boxes: Tensor  # (L, B, Q, 4): cx, cy, w, h as fractions of the unpadded image

    def queries(self, which: slice) -> "Guesses":
        return Guesses(self.logits[:, :, which], self.boxes[:, :, which])


@dataclass
class Slots:
    """Which denoising slots are noisy copies of which boxes. All other slots are background."""

    groups: int
    slots: list[Tensor]  # for each image, (k,) the positive slots
    targets: list[Tensor]  # for each image, (k,) the box from which each was made
    coverage: float = 1.0  # the share of the batch's boxes that have slots; below 1 if they were capped


@dataclass
class Predictions:
    """`decoder` holds the answer, in its last layer. The rest serves the loss."""

    decoder: Guesses
    proposals: Guesses | None = None  # L = 1
    denoising: Guesses | None = None
    slots: Slots | None = None
    hybrid: Guesses | None = None
    hybrid_proposals: Guesses | None = None  # L = 1
