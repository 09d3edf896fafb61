"""The way of resizing that only exports have."""

from dataclasses import dataclass

from detr.structures.resize import Fit, ShortSide


@dataclass(frozen=True)
class Canvas(Fit):
    """A picture gets the size that the model's `own` rule gives it, unless that does not fit into `size`."""

    own: ShortSide

    def __call__(self, height: int, width: int) -> tuple[int, int]:
        own = self.own(height, width)
        fits = own[0] <= self.size[0] and own[1] <= self.size[1]
        return own if fits else super().__call__(height, width)
