"""The keypoints of labels. Each object has those of its skeleton first, in that order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

from detr.media.drawing import colour_of, stroke_for
from detr.structures.quadrilaterals import bounds
from detr.tasks.keypoints.skeleton import Skeleton, most_points
from detr.tasks.points import ALIGNED, Points

UNLABELLED, HIDDEN, VISIBLE = range(3)  # as in COCO
_BORDER = 1.0  # pixels, by which a point may lie outside the picture
_FEWEST_COMPARED, _MOST_COMPARED = 30, 2000  # objects
_mirror_of = cache(Skeleton.mirror)


@dataclass(frozen=True, eq=False)
class Skeletal(Points):
    """What labels and detections share."""

    values: np.ndarray  # (n, k): a label's flag, or a detection's score
    kinds: np.ndarray  # (n,) int: indices into `skeletons`
    skeletons: tuple[Skeleton, ...]

    @classmethod
    def of(cls, rows: Sequence[np.ndarray], skeletons: Sequence[Skeleton]) -> Self:
        """For each object: x, y and the value of each point; and its skeleton."""
        distinct = {skeleton: kind for kind, skeleton in enumerate(dict.fromkeys(skeletons))}
        table = np.tile([np.nan, np.nan, 0], (len(rows), most_points(list(distinct)), 1))
        for own, row in zip(table, rows, strict=True):
            own[: len(row)] = row
        return cls(
            table[..., :2],
            table[..., 2],
            np.array([distinct[each] for each in skeletons], int),
            tuple(distinct),
        )

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        skeletons = tuple(dict.fromkeys(skeleton for table in tables for skeleton in table.skeletons))
        parts = []
        for table in tables:
            places = np.array([skeletons.index(skeleton) for skeleton in table.skeletons], int)
            more = (0, 0), (0, most_points(skeletons) - table.values.shape[1])
            points = np.pad(table.points, (*more, (0, 0)), constant_values=np.nan)
            parts.append(cls(points, np.pad(table.values, more), places[table.kinds], skeletons))
        return super().join(parts)

    def by_skeleton(self) -> Iterator[tuple[Skeleton, np.ndarray]]:
        """Each one that occurs, with its rows."""
        return ((self.skeletons[kind], np.flatnonzero(self.kinds == kind)) for kind in np.unique(self.kinds))

    def triples(self) -> np.ndarray:
        """(n, k, 3): x, y and the value, or zeros."""
        return np.nan_to_num(np.dstack([self.points, self.values]))

    def lists(self) -> list[list[float]]:
        """As COCO writes them."""
        pairs = zip(self.triples(), self.kinds, strict=True)
        return [own[: len(self.skeletons[kind])].ravel().tolist() for own, kind in pairs]


class Poses(Skeletal):
    """An unlabelled point is NaN. A hidden one has its place."""

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls.of([np.zeros((0, 3))], [Skeleton()])[np.zeros(count, int)]

    def mirrored(self) -> Self:
        order = np.tile(np.arange(self.values.shape[1]), (len(self), 1))
        for skeleton, rows in self.by_skeleton():
            order[rows, : len(skeleton)] = _mirror_of(skeleton) or range(len(skeleton))
        own = np.arange(len(self))[:, None], order
        return replace(self, points=self.points[own], values=self.values[own])

    def arranged(self, skeletons: Sequence[Skeleton], labels: np.ndarray) -> Self:
        """With each object's points in the order of its class's skeleton, which has them all."""
        table = np.tile([np.nan, np.nan, UNLABELLED], (len(self), most_points(skeletons), 1))
        for skeleton, rows in self.by_skeleton():
            for label in np.unique(labels[rows]):
                own, places = rows[labels[rows] == label], np.array(skeleton.places_in(skeletons[label]), int)
                table[own[:, None], places] = np.dstack([self.points[own], self.values[own]])[
                    :, : len(skeleton)
                ]
        return type(self)(table[..., :2], table[..., 2], labels.astype(int), tuple(skeletons))

    def point_every_way(self) -> bool:
        """Whether no line from a skeleton's first points to its others prefers a direction, or an axis."""
        preferences = []
        for _, rows in self.by_skeleton():
            points = self.points[rows[:_MOST_COMPARED]] @ [1, 1j]
            lines = points[:, :3, None] - points[:, None]
            ways = np.nan_to_num(np.exp(1j * np.angle(lines))) * (lines != 0)
            counts = np.count_nonzero(ways, 0)
            sums = np.maximum(np.abs(ways.sum(0)), np.abs((ways**2).sum(0)))
            preferences += (sums / counts.clip(1))[counts >= _FEWEST_COMPARED].tolist()
        return max(preferences, default=1) < ALIGNED

    def clipped(self, size: tuple[int, int]) -> Self:
        is_on = np.abs(self.points - self.points.clip(0, size[::-1])).max(2) <= _BORDER
        return replace(
            self, points=np.where(is_on[..., None], self.points, np.nan), values=self.values * is_on
        )

    def targets(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """(n, k, 3): x and y as fractions, and 1; or zeros for an unlabelled point."""
        return np.nan_to_num(np.dstack([self.points / size[::-1], np.isfinite(self.points[..., 0])])).astype(
            np.float32
        )

    def drawn(self, image: Image.Image, boxes: np.ndarray, labels: np.ndarray) -> Image.Image:
        """Links in their class's colour, and each point in its own. A hidden point is a ring."""
        picture = image.convert("RGB")
        pen, extents = ImageDraw.Draw(picture), np.nan_to_num(bounds(self.points))
        strokes = ((extents[:, 2:] - extents[:, :2]).max(1) / 40).clip(1, stroke_for(picture))
        is_shown = (np.abs(self.points) < 2 * max(picture.size)).all(2)
        for row in reversed(range(len(self))):
            points, radius = list(map(tuple, self.points[row].tolist())), 1 + 1.2 * strokes[row]
            for a, b in self.skeletons[self.kinds[row]].links:
                if is_shown[row, [a, b]].all():
                    pen.line([points[a], points[b]], colour_of(int(labels[row])), round(strokes[row]))
            for point in np.flatnonzero(is_shown[row]).tolist():
                (x, y), colour = points[point], colour_of(point + 1)
                fill = None if self.values[row, point] == HIDDEN else colour
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill, colour)
        return picture
