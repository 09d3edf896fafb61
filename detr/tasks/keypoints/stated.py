"""The keypoints of a split as its files state them, and what makes them unusable."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from detr.tasks.interface import numbers_in
from detr.tasks.keypoints.poses import HIDDEN, UNLABELLED, VISIBLE, Poses
from detr.tasks.keypoints.skeleton import Skeleton

_SEEN = 0.5  # where a model wrote its confidence in place of a flag
_NONE = np.zeros((0, 3))


@dataclass
class StatedPoses:
    """A shape is a key of `skeletons`, which may be filled in later; and x, y and a flag for each point."""

    # By the row of its box.
    shapes: dict[int, tuple[Hashable, np.ndarray | None]] = field(default_factory=dict)
    skeletons: dict[Hashable, Skeleton] = field(default_factory=dict)

    @property
    def rows(self) -> list[int]:
        """Of the boxes that have any point."""
        return [row for row, (_, values) in self.shapes.items() if values is None or values.any()]

    def add(self, row: int, shape: tuple[Hashable, Any]) -> None:
        self.shapes[row] = shape[0], numbers_in(shape[1], finite=False)

    def only(self, kept: np.ndarray) -> Self:
        places = kept.cumsum() - 1
        return replace(self, shapes={int(places[row]): own for row, own in self.shapes.items() if kept[row]})

    def checked(
        self, rows: np.ndarray, boxes: np.ndarray, scales: np.ndarray | None, sizes: np.ndarray
    ) -> tuple[Poses, dict[int, str]]:
        if not self.shapes:
            return Poses.blank(len(rows)), {}
        triples, skeletons, faults = [_NONE] * len(rows), [Skeleton()] * len(rows), {}
        unnamed: dict[Hashable, Skeleton] = {}
        for place, row in enumerate(rows.tolist()):
            key, values = self.shapes.get(row, (None, _NONE))
            if values is None or len(values) % 3:
                faults[place] = "cannot be read"
            elif len(values):
                if not (self.skeletons.get(key) or key in unnamed):
                    unnamed[key] = Skeleton.of(len(values) // 3)
                skeletons[place] = skeleton = self.skeletons.get(key) or unnamed[key]
                if len(values) == 3 * len(skeleton):
                    triples[place] = values.reshape(-1, 3)
                else:
                    faults[place] = f"is one of {len(values) // 3}, where its class has {len(skeleton)}"

        poses = Poses.of(triples, skeletons)
        points = poses.points if scales is None else poses.points * scales[:, None, ::-1]
        flags = np.where(poses.values == HIDDEN, HIDDEN, np.where(poses.values >= _SEEN, VISIBLE, UNLABELLED))
        # Formats without flags put an unlabelled point at 0, 0, or at -1, -1.
        flags[~np.isfinite(points).all(2) | (points <= 0).all(2)] = UNLABELLED
        limits = np.where(sizes > 0, sizes, np.inf)[:, None, ::-1]
        is_far = (((points < -limits) | (points > 2 * limits)).any(2) & (flags > 0)).any(1)
        faults |= dict.fromkeys(np.flatnonzero(is_far).tolist(), "lies far outside the image")
        flags[is_far] = UNLABELLED
        points = np.where(flags[..., None] > 0, points, np.nan)
        return replace(poses, points=points, values=flags), dict(sorted(faults.items()))
