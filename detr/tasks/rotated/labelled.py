"""The rotated boxes of labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from detr.structures import quadrilaterals
from detr.tasks.masks.outlines import Outlines
from detr.tasks.points import Points

_ROUNDING = 0.05  # pixels, by which four corners may miss a rectangle and are still kept as they are
_SKEW = 0.1  # of its size, by which a typical one that was drawn corner by corner misses a parallelogram
_THINNEST = 1e-3  # pixels


@dataclass(frozen=True, eq=False)
class RotatedBoxes(Points):
    """Four corners each, clockwise. On a stretched picture they are parallelograms."""

    @classmethod
    def around(cls, outlines: Outlines) -> Self:
        """The smallest rectangle around each."""
        corners, is_four = np.full((len(outlines), 4, 2), np.nan), outlines.counts == 5
        corners[is_four] = outlines[is_four].points.reshape(-1, 5, 2)[:, :4]
        corners = np.where(
            quadrilaterals.areas(corners)[:, None, None] < 0, corners[:, [1, 0, 3, 2]], corners
        )
        misses = np.abs(quadrilaterals.of_sides(quadrilaterals.sides_of(corners)) - corners).max((1, 2))
        for row in np.flatnonzero(outlines.present & ~(misses < _ROUNDING)).tolist():
            corners[row] = _smallest_rectangle(outlines.points[slice(*outlines.offsets[row : row + 2])])
        corners[~(quadrilaterals.areas(corners) > _THINNEST)] = np.nan
        return cls(corners)

    @property
    def corners(self) -> np.ndarray:
        return self.points

    def blank(self, count: int) -> Self:
        return type(self)(np.full((count, 4, 2), np.nan))

    def mirrored(self) -> Self:
        return replace(self, points=self.points[:, [1, 0, 3, 2]])

    def clipped(self, size: tuple[int, int]) -> Self:
        """One that the picture cuts keeps its angle, and holds the visible part."""
        juts = ((self.points < 0) | (self.points > size[::-1])).any((1, 2))
        if not len(rows := np.flatnonzero(juts & (quadrilaterals.areas(self.points) > _THINNEST))):
            return self
        points, (centres, axes) = self.points.copy(), np.split(_frames(self.points[rows]), [1], 1)
        seen = (quadrilaterals.visible(points[rows], size) - centres) @ np.linalg.inv(axes)
        points[rows] = centres + quadrilaterals.of_corners(quadrilaterals.bounds(seen)) @ axes
        return replace(self, points=points)

    def targets(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """(n, 3, 2) the `frames` of the head, or zeros."""
        is_sound = quadrilaterals.areas(self.points)[:, None, None] > _THINNEST
        return np.where(is_sound, _frames(self.points) / size[::-1], 0).astype(np.float32)

    def drawn(self, image: Image.Image, boxes: np.ndarray, labels: np.ndarray) -> Image.Image:
        return image  # they are drawn in place of the boxes


def are_rectangles(outlines: Outlines) -> bool:
    """Whether they are rotated boxes, in pixels or as fractions of the picture."""
    if not len(outlines) or (outlines.counts == 5).mean() < 0.99:
        return False
    corners = outlines[outlines.counts == 5].points.reshape(-1, 5, 2)[:, :4]
    sizes, edges = np.ptp(corners, axis=1), np.abs(corners - np.roll(corners, 1, 1))
    skews = np.abs(corners[:, ::2].sum(1) - corners[:, 1::2].sum(1)) / sizes.clip(1e-9)
    return bool(np.median(skews.max(1)) < _SKEW and (edges > 0.01 * sizes[:, None]).all(2).any())


def _frames(corners: np.ndarray) -> np.ndarray:
    return np.array([[1, 1, 1, 1], [-1, 1, 1, -1], [-1, -1, 1, 1]]) / 4 @ corners


def _smallest_rectangle(outline: np.ndarray) -> np.ndarray:
    import cv2

    points = outline[np.isfinite(outline[:, 0])]
    centre, sides, degrees = cv2.minAreaRect((points - points[0]).astype(np.float32))
    quarters = round(degrees / 90)  # so that the first corner is the top left one
    return quadrilaterals.of_sides(
        np.r_[points[0] + centre, np.roll(sides, quarters), degrees - 90 * quarters]
    )
