"""One training picture with its boxes, and the geometry that every transform shares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from detr.structures import quadrilaterals
from detr.structures.instances import Instances

SLIVER = 1.0  # pixels: a box that a crop leaves thinner is dropped
WHOLE_VIEW, MIRRORED_VIEW = (0.0, 0.0, 1.0, 0.0, 0.0, 1.0), (1.0, 0.0, 0.0, 0.0, 1.0, 1.0)
_GREY = (114, 114, 114)


@dataclass(frozen=True, eq=False)
class Sample(Instances):
    image: Image.Image  # RGB
    boxes: np.ndarray  # (n, 4) float: left, top, right, bottom in pixels
    # With data.unlabelled, ~label is a place that may or may not show that class.
    labels: np.ndarray  # (n,) int64
    # Where the top left, top right and bottom left corner lie in the image that was loaded, as fractions of it.
    view: tuple[float, ...] = WHOLE_VIEW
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

        A negative scale mirrors them.
        """
        corners = self.boxes.reshape(-1, 2, 2) * scale + shift
        view = self._view_of((_outer_corners(image) - shift) / scale)
        moved = self.map_shapes(lambda shapes: shapes.moved(scale, shift))
        return replace(moved, image=image, boxes=np.sort(corners, axis=1).reshape(-1, 4), view=view)

    def turned(self, degrees: float, centre: ArrayLike, size: tuple[int, int]) -> "Sample":
        """Clockwise about `centre` (x, y), which becomes the middle of a picture of this height and width.

        A box becomes the one around its old corners, until `clipped` fits it to any rotated box.
        """
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        rotation = np.array([[cos, -sin], [sin, cos]])
        shift = np.divide(size[::-1], 2) - rotation @ centre
        backward = np.c_[rotation.T, -shift @ rotation].ravel().tolist()
        image = self.image.transform(
            size[::-1], Image.Transform.AFFINE, backward, Image.Resampling.BILINEAR, fillcolor=_GREY
        )
        return replace(
            self.map_shapes(lambda shapes: shapes.turned(rotation).moved(shift=shift)),
            image=image,
            boxes=quadrilaterals.bounds(quadrilaterals.of_corners(self.boxes) @ rotation.T + shift),
            view=self._view_of((_outer_corners(image) - shift) @ rotation),
        )

    def _view_of(self, corners: np.ndarray) -> tuple[float, ...]:
        """From three corners in this picture's pixels."""
        own = np.reshape(self.view, (3, 2))
        return tuple((own[0] + corners / self.image.size @ (own[1:] - own[0])).ravel().tolist())

    def clipped(self, least_visible: float = 0) -> "Sample":
        """With the boxes cut to the picture, and without those of which too little area is left."""
        # The picture may hold a corner of an upright box, and none of its rotated one.
        whole = self.boxes if (corners := self.corners) is None else _within(self.boxes, corners)
        boxes = whole.clip(0, self.image.size * 2)
        if corners is not None and len(
            cut := np.flatnonzero(((corners < 0) | (corners > self.image.size)).any((1, 2)))
        ):
            boxes[cut] = _within(boxes[cut], quadrilaterals.visible(corners[cut], self.size), otherwise=0)
        sides, before = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
        kept = ((sides >= np.minimum(SLIVER, before / 2)) & (sides > 1e-3)).all(1)
        kept &= sides.prod(1) >= least_visible * before.prod(1)
        return replace(self, boxes=boxes)[kept].map_shapes(lambda shapes: shapes.clipped(self.size))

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


def _outer_corners(image: Image.Image) -> np.ndarray:
    return np.array([(0, 0), (image.width, 0), (0, image.height)])


def _within(boxes: np.ndarray, points: np.ndarray, otherwise: float = 1) -> np.ndarray:
    """Cut to the extent of each one's points; or where it has none, multiplied by `otherwise`."""
    low, high = np.split(quadrilaterals.bounds(points), 2, 1)
    return np.where(np.isnan(low[:, :1]), boxes * otherwise, boxes.clip(np.tile(low, 2), np.tile(high, 2)))


Transform = Callable[[Sample, np.random.Generator], Sample]
