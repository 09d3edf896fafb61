"""One training picture with its boxes, and the geometry that every transform shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from detr.structures.instances import Instances

SLIVER = 1.0  # pixels: a box that a crop leaves thinner is dropped


@dataclass(frozen=True, eq=False)
class Sample(Instances):
    image: Image.Image  # RGB
    boxes: np.ndarray  # (n, 4) float: left, top, right, bottom in pixels
    # With data.unlabelled, ~label is a place that may or may not show that class.
    labels: np.ndarray  # (n,) int64
    # Where the left, top, right and bottom edge lie in the image that was loaded, as fractions of it.
    view: tuple[float, ...] = (0.0, 0.0, 1.0, 1.0)
    unlabelled: tuple[int, ...] = ()  # classes whose objects may be in the picture without a box

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        unlabelled = sorted({label for table in tables for label in table.unlabelled})
        return replace(super().join(tables), unlabelled=tuple(unlabelled))

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.image.height, self.image.width

    def moved(self, image: Image.Image, scale: ArrayLike = 1, shift: ArrayLike = 0) -> "Sample":
        """The objects on `image`, where a point (x, y) of this picture is at (x, y) × scale + shift.

        Every geometric transform of ours moves the objects through here. A negative scale mirrors them.
        """
        corners = self.boxes.reshape(-1, 2, 2) * scale + shift
        # As fractions of this picture.
        edges = (np.array([(0, 0), image.size]) - shift) / scale / self.image.size
        start, end = np.reshape(self.view, (2, 2))
        view = tuple((start + edges * (end - start)).ravel().tolist())
        moved = self.map_shapes(lambda shapes: shapes.moved(scale, shift))
        return replace(moved, image=image, boxes=np.sort(corners, axis=1).reshape(-1, 4), view=view)

    def clipped(self, least_visible: float = 0) -> "Sample":
        """With the boxes cut to the picture, and without those of which too little area is left."""
        boxes = self.boxes.clip(0, self.image.size * 2)
        sides, before = boxes[:, 2:] - boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]
        kept = ((sides >= np.minimum(SLIVER, before / 2)) & (sides > 1e-3)).all(1)
        kept &= sides.prod(1) >= least_visible * before.prod(1)
        return replace(self, boxes=boxes)[kept]

    def resized(self, size: tuple[int, int]) -> "Sample":
        return self if size == self.size else self.window(size, (0, 0), size)

    def window(
        self,
        zoomed: tuple[int, int],
        corner: tuple[int, int],
        size: tuple[int, int],
        least_visible: float = 0,
    ) -> "Sample":
        """Of the picture resized to `zoomed`, compute only the part of `size` at `corner` (top, left)."""
        (top, left), (height, width) = corner, size
        scale = np.array([zoomed[1] / self.image.width, zoomed[0] / self.image.height] * 2)
        x0, y0, x1, y1 = np.minimum([left, top, left + width, top + height] / scale, self.image.size * 2)
        image = self.image.resize((width, height), Image.Resampling.BILINEAR, (x0, y0, x1, y1))
        return self.moved(image, scale[:2], (-left, -top)).clipped(least_visible)

    def random_window(
        self,
        zoomed: tuple[int, int],
        size: tuple[int, int],
        rng: np.random.Generator,
        least_visible: float = 0,
    ) -> "Sample":
        """A `window` at a random position, no larger than the zoomed picture."""
        height, width = min(size[0], zoomed[0]), min(size[1], zoomed[1])
        corner = int(rng.integers(zoomed[0] - height + 1)), int(rng.integers(zoomed[1] - width + 1))
        return self.window(zoomed, corner, (height, width), least_visible)


Transform = Callable[[Sample, np.random.Generator], Sample]
