"""What an assignment gives."""

from dataclasses import dataclass, replace

from torch import Tensor

from detr.structures.instances import Instances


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
