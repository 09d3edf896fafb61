"""Labelled shapes that are a few points each, and how those move with the picture."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from detr.structures.instances import Instances
from detr.tasks.masks.outlines import Outlines

ALIGNED = 0.4  # the length of the mean of objects' directions, from 0 for all ways to 1 for one
_FITTED_PIXELS = 400
_CORRECTIONS, _ROUNDING = 3, 1.5  # rounds, and pixels


@dataclass(frozen=True, eq=False)
class Points(Instances):
    points: np.ndarray  # (n, k, 2) float64; NaN where there is none

    @property
    def present(self) -> np.ndarray:
        return np.isfinite(self.points).any((1, 2))

    def mirrored(self) -> Self:
        """In the order that they must have after a mirror."""
        raise NotImplementedError

    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        moved = replace(self, points=self.points * scale + shift)
        return moved.mirrored() if np.broadcast_to(scale, 2).prod() < 0 else moved

    def turned(self, rotation: np.ndarray) -> Self:
        return replace(self, points=self.points @ rotation.T)

    def warped(self, boxes: np.ndarray, new_boxes: np.ndarray, sources: np.ndarray) -> Self:
        parts, origins = [self[:0]], np.where(sources[0] < 0, np.nan, sources[::-1] + 0.5).transpose(1, 2, 0)
        for row, box in enumerate(new_boxes):
            points, mirrors = _followed(self.points[row], box, origins)
            own = replace(self[row], points=points[None])
            parts.append(own.mirrored() if mirrors else own)
        return self.join(parts)

    def has_followed(self, boxes: np.ndarray, before: Self, boxes_before: np.ndarray) -> bool:
        now, earlier = (
            Outlines.of([own[np.isfinite(own).all(1)] for own in each.points]) for each in (self, before)
        )
        return now.has_followed(boxes, earlier, boxes_before)


def _followed(points: np.ndarray, box: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, bool]:
    """Where they went, and whether through a mirror. `origins` (H, W, 2) has the x and y from which each pixel came.

    An affine map is fitted around the new box, which also holds for points that have left the picture.
    """
    last = np.array(origins.shape[1::-1]) - 1
    spread = np.random.default_rng(0).uniform(box[:2] - 8, box[2:] + 8, (_FITTED_PIXELS, 2))
    pixels = spread.clip(0, last).astype(int)
    before = origins[pixels[:, 1], pixels[:, 0]]
    if (known := np.isfinite(before[:, 0])).sum() < 3:
        return points * np.nan, False
    affine = np.linalg.lstsq(np.c_[before, np.ones(len(before))][known], pixels[known] + 0.5, rcond=None)[0]
    moved = points @ affine[:2] + affine[2]
    for _ in range(_CORRECTIONS):  # for a transform that bends
        pixels = np.nan_to_num(moved).clip(0, last).astype(int)
        misses = (points - origins[pixels[:, 1], pixels[:, 0]]) @ affine[:2] + pixels + 0.5 - moved
        is_off = (np.abs(misses) > _ROUNDING * max(1, np.abs(affine[:2]).max())).any(1, keepdims=True)
        moved = np.where(is_off, moved + misses, moved)
    return moved, bool(np.linalg.det(affine[:2]) < 0)
