"""The rotated boxes of detections. Points are complex numbers here, so that a turn is a product."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from detr.structures import quadrilaterals
from detr.structures.detections import corners_to_xywh
from detr.structures.instances import Instances
from detr.tasks.interface import UnusableShape, numbers_in
from detr.tasks.rotated.labelled import RotatedBoxes


@dataclass(frozen=True, eq=False)
class FoundRotated(Instances):
    points: np.ndarray  # (n, 4, 2) float64: a rectangle's corners, clockwise from the top left

    @classmethod
    def nearest(cls, parallelograms: np.ndarray) -> Self:
        """The longer sides have more say in the angle."""
        corners = parallelograms @ [1, 1j]
        sides, direction = _sides(corners), _direction(_phases(corners))
        along = sides * direction.conj()[:, None]
        lengths = np.linalg.norm(along.real, axis=1), np.linalg.norm(along.imag, axis=1)
        boxes = np.column_stack([parallelograms.mean(1), *lengths, np.angle(direction, deg=True)])
        return cls(quadrilaterals.of_sides(boxes))

    @classmethod
    def from_results(cls, values: Sequence[Any]) -> Self:
        boxes = np.zeros((len(values), 5))
        for row, value in enumerate(map(numbers_in, values)):
            if value is None or len(value) != 5:
                raise UnusableShape(row, "[cx, cy, width, height, degrees]")
            boxes[row] = value
        boxes[:, 2:4] = boxes[:, 2:4].clip(0)  # as an upright box of a negative size, it can match nothing
        return cls(quadrilaterals.of_sides(boxes))

    @property
    def corners(self) -> np.ndarray:
        return self.points

    def merged(self, pieces: Sequence[np.ndarray]) -> Self:
        """The rectangle around the pieces, at their mean angle."""
        merged = self.points[[rows[0] for rows in pieces]]
        for place, rows in enumerate(pieces):
            if len(rows) > 1:
                corners = self.points[rows] @ [1, 1j]
                direction = _direction(_phases(corners).sum())
                level = corners.ravel() / direction
                box = quadrilaterals.bounds(np.stack([level.real, level.imag], 1))
                whole = quadrilaterals.of_corners(box) @ [1, 1j] * direction
                merged[place] = np.stack([whole.real, whole.imag], 1)
        return type(self)(merged)

    def computed(self) -> Self:
        return self

    def as_array(self, size: tuple[int, int] = (0, 0)) -> np.ndarray:
        """(n, 5): cx, cy, the long side, the short side, and the long side's degrees from -90 up to 90."""
        x, y, width, height, degrees = quadrilaterals.sides_of(self.points).T
        degrees = (degrees + 90 * (height > width) + 90) % 180 - 90
        return np.column_stack([x, y, np.maximum(width, height), np.minimum(width, height), degrees])

    def to_json(self) -> dict[str, list[Any]]:
        return {"rotated": self.as_array().tolist(), "corners": self.points.tolist()}

    def drawn(self, image: Image.Image, labels: np.ndarray) -> Image.Image:
        return image  # they are drawn in place of the boxes

    def as_labels(self, editable: bool = False) -> RotatedBoxes:
        return RotatedBoxes(self.points)

    def boxes_and_areas(self) -> tuple[np.ndarray, np.ndarray]:
        return corners_to_xywh(quadrilaterals.bounds(self.points)), quadrilaterals.areas(self.points)

    def similarity_to(self, others: Self) -> np.ndarray:
        return quadrilaterals.ious(self.points, others.points)

    def stored(self) -> np.ndarray:
        return self.points


def _sides(corners: np.ndarray) -> np.ndarray:
    """(n, 2) of parallelograms (n, 4)."""
    return corners[:, 1:3] - corners[:, :2]


def _phases(corners: np.ndarray) -> np.ndarray:
    """(n,) four times the angle is the same for all sides of a rectangle. Each counts by the square of its length."""
    sides = _sides(corners)
    return (np.abs(sides) ** 2 * np.exp(4j * np.angle(sides))).sum(1)


def _direction(phases: np.ndarray) -> np.ndarray:
    """From -45 to 45 degrees."""
    return np.exp(0.25j * np.angle(phases))
