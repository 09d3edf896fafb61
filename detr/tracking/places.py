"""Lines and zones in a picture's pixels, and how an object's centre is found to cross or visit them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from detr.errors import InputError

Points = str | Sequence[float] | Sequence[Sequence[float]]  # x1, y1, x2, y2 and so on; a text has commas


class Position(NamedTuple):
    """Where an object last was clearly on one side."""

    point: np.ndarray
    side: bool


@dataclass(frozen=True, eq=False)
class Line:
    name: str
    points: np.ndarray  # (2, 2), from left to right, or from the bottom up if it is steep

    @property
    def events(self) -> list[str]:
        """A crossing to the side that is false, and to the one that is true."""
        directions = ("leftward", "rightward") if _is_steep(self.points) else ("upward", "downward")
        return [f"{self.name} {direction}" for direction in directions]

    def distance(self, point: np.ndarray) -> float:
        """Signed, from the whole line through its points."""
        start, end = self.points
        return _cross(end - start, point - start) / float(np.linalg.norm(end - start))

    def event(self, before: Position | None, now: Position) -> str | None:
        if before is None or before.side == now.side:
            return None
        start, end = (_cross(now.point - before.point, each - before.point) for each in self.points)
        return self.events[now.side] if start * end <= 0 else None  # or it went round an end


@dataclass(frozen=True, eq=False)
class Zone:
    name: str
    points: np.ndarray  # (n, 2)

    @property
    def events(self) -> list[str]:
        return [self.name]

    def distance(self, point: np.ndarray) -> float:
        """Positive inside."""
        return cv2.pointPolygonTest(self.points.astype(np.float32), tuple(point.tolist()), True)

    def event(self, before: Position | None, now: Position) -> str | None:
        return self.name if now.side and not (before and before.side) else None


Place = Line | Zone


def places_of(lines: Sequence[Points], zones: Sequence[Points]) -> list[Place]:
    places: list[Place] = []
    for number, given in enumerate(lines, 1):
        points = _points("--line", given)
        if len(points) != 2 or not np.ptp(points, axis=0).any():
            raise InputError(f"--line is {given}. Give two different points, such as 320,0,320,480.")
        places.append(
            Line(f"line {number}", points[np.argsort(-points[:, 1] if _is_steep(points) else points[:, 0])])
        )
    for number, given in enumerate(zones, 1):
        points = _points("--zone", given)
        if len(points) == 2:
            points = np.column_stack([points[[0, 1, 1, 0], 0], points[[0, 0, 1, 1], 1]])
        if np.linalg.matrix_rank(points - points[0]) < 2:
            raise InputError(
                f"--zone {given} has no area. Give two opposite corners, or a polygon's three or more."
            )
        places.append(Zone(f"zone {number}", points))
    return places


def check_inside(places: Sequence[Place], size: tuple[int, int]) -> None:
    """`size` is the pictures' width and height."""
    for place in places:
        low, high = place.points.min(0), place.points.max(0)
        if (low >= size).any() or (high <= 0).any() or (high <= 1).all():
            raise InputError(
                f"The {place.name} lies outside the picture, or in one pixel. Give pixels from its top left, "
                f"up to {size[0]},{size[1]}."
            )


def _points(option: str, given: Points) -> np.ndarray:
    try:
        points = np.array(given.split(",") if isinstance(given, str) else given, float).reshape(-1, 2)
        if len(points) and np.isfinite(points).all():
            return points
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"{option} is {given}. Give the x and y of each point in pixels, such as 100,50,300,400."
    )


def _is_steep(points: np.ndarray) -> bool:
    width, height = np.ptp(points, axis=0)
    return bool(height >= width)


def _cross(a: np.ndarray, b: np.ndarray) -> float:
    return float(a[0] * b[1] - a[1] * b[0])
