"""The keypoints of detections."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from PIL import Image

from detr.structures.detections import corners_to_xywh
from detr.structures.quadrilaterals import bounds
from detr.tasks.interface import UnusableShape, numbers_in
from detr.tasks.keypoints.poses import UNLABELLED, VISIBLE, Poses, Skeletal
from detr.tasks.keypoints.similarity import oks
from detr.tasks.keypoints.skeleton import Skeleton

_SHOWN = 0.5  # the score from which a point is drawn, or becomes a label


class FoundPoses(Skeletal):
    """Every point of a skeleton has a place. Its score is the chance that it is on the picture, and has a label."""

    @classmethod
    def of_classes(cls, triples: np.ndarray, labels: np.ndarray, skeletons: tuple[Skeleton, ...]) -> Self:
        exists = np.arange(triples.shape[1]) < np.array([len(each) for each in skeletons])[labels, None]
        return cls(
            np.where(exists[..., None], triples[..., :2], np.nan), triples[..., 2] * exists, labels, skeletons
        )

    @classmethod
    def from_results(cls, values: Sequence[Any]) -> Self:
        rows = []
        for row, value in enumerate(numbers_in(value or []) for value in values):
            if value is None or len(value) % 3:
                raise UnusableShape(row, "a list with x, y and a score for each point")
            rows.append(value.reshape(-1, 3))
        unnamed = {count: Skeleton.of(count) for count in set(map(len, rows))}
        return cls.of(rows, [unnamed[len(row)] for row in rows])

    @classmethod
    def restored(cls, stored: np.ndarray) -> Self:
        skeletons, kinds, triples = json.loads(stored.tobytes())
        return cls.of_classes(np.array(triples), np.array(kinds), tuple(map(Skeleton.from_json, skeletons)))

    def stored(self) -> np.ndarray:
        parts = [each.to_json() for each in self.skeletons], self.kinds.tolist(), self.triples().tolist()
        return np.frombuffer(json.dumps(parts).encode(), np.uint8)

    def merged(self, pieces: Sequence[np.ndarray]) -> Self:
        """Each point comes from the piece that is surest of it."""
        each = np.arange(self.values.shape[1])
        best = np.array([rows[self.values[rows].argmax(0)] for rows in pieces], int).reshape(-1, len(each))
        return replace(self[best[:, 0]], points=self.points[best, each], values=self.values[best, each])

    def computed(self) -> Self:
        return self

    def as_array(self, size: tuple[int, int]) -> np.ndarray:
        return self.triples().astype(np.float32)

    def to_json(self) -> dict[str, list[Any]]:
        return {"keypoints": self.lists()}

    def drawn(self, image: Image.Image, labels: np.ndarray) -> Image.Image:
        return self.as_labels().drawn(image, np.zeros((len(self), 4)), labels)

    def as_labels(self, editable: bool = False) -> Poses:
        is_sure = self.values >= _SHOWN
        points = np.where(is_sure[..., None], self.points, np.nan)
        return Poses(points, np.where(is_sure, VISIBLE, UNLABELLED), self.kinds, self.skeletons)

    def boxes_and_areas(self) -> tuple[np.ndarray, np.ndarray]:
        boxes = corners_to_xywh(np.nan_to_num(bounds(self.points)))
        return boxes, boxes[:, 2:].prod(1)

    def similarity_to(self, others: Self) -> np.ndarray:
        """Without a box, an object's size is the square on the longer side of its points' extent."""
        boxes, is_alike = others.boxes_and_areas()[0], self.kinds[:, None] == others.kinds
        return oks(self, others, boxes, boxes[:, 2:].max(1).clip(16) ** 2, is_alike)
