"""Convex quadrilaterals as corners (..., 4, 2), clockwise as a picture shows them. Their overlaps are exact.

The border of an intersection is made of the parts of each one's edges that lie inside the others, and Green's theorem
gives the area from those in any order.
"""

import numpy as np

from detr.structures.instances import Instances

# Each further one shrinks by such a share, so that an edge that two have in common counts once.
SHRINKING = (0.0, 1e-9, 2.718e-9)
DIGITS = 7  # of an IoU, which hides that
PARALLEL = 1e-30  # stands for a slope of 0


def of_corners(boxes: np.ndarray) -> np.ndarray:
    """Of upright boxes x1, y1, x2, y2."""
    return boxes[..., np.array([[0, 1], [2, 1], [2, 3], [0, 3]])]


def of_sides(boxes: np.ndarray) -> np.ndarray:
    """Of cx, cy, width, height, and the degrees of a clockwise turn about the centre."""
    x, y, width, height, degrees = np.moveaxis(np.asarray(boxes, float)[..., None], -2, 0)
    turn = np.exp(1j * np.radians(degrees)).round(15)  # so that a quarter turn is exact
    corners = x + 1j * y + turn * (width * [-0.5, 0.5, 0.5, -0.5] + height * [-0.5j, -0.5j, 0.5j, 0.5j])
    return np.stack([corners.real, corners.imag], -1)


def sides_of(corners: np.ndarray) -> np.ndarray:
    """The inverse of `of_sides`, for rectangles. The width is the first edge."""
    edges = corners[..., 1:3, :] - corners[..., :2, :]
    degrees = np.degrees(np.arctan2(edges[..., 0, 1:], edges[..., 0, :1]))
    return np.concatenate([corners.mean(-2), np.linalg.norm(edges, axis=-1), degrees], -1)


def bounds(points: np.ndarray) -> np.ndarray:
    """x1, y1, x2, y2 around those of the points (..., k, 2) that are not NaN; or NaN."""
    return np.concatenate([ends.reduce(points, -2, initial=np.nan) for ends in (np.fmin, np.fmax)], -1)


def areas(corners: np.ndarray) -> np.ndarray:
    """Negative for those that go round the other way."""
    return _cross(corners[..., 2, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 1, :]) / 2


def footprints(table: Instances, boxes: np.ndarray) -> np.ndarray:
    """Each object's own corners, or else those of its upright box x1, y1, x2, y2."""
    upright = of_corners(boxes)
    return upright if table.corners is None else np.where(np.isnan(table.corners), upright, table.corners)


def ious(
    first: np.ndarray, second: np.ndarray, crowd: np.ndarray | None = None, within: np.ndarray | None = None
) -> np.ndarray:
    """(n, m). Against a `crowd` (m,) it is the share of the first that lies inside. Only what is `within` counts."""
    a, b = bounds(first)[:, None], bounds(second)
    rows, columns = np.nonzero(((a[..., :2] < b[:, 2:]) & (b[:, :2] < a[..., 2:])).all(2))
    region = () if within is None else (within,)
    own, others = _shared_area(first, *region)[rows], _shared_area(second, *region)[columns]
    shared = _shared_area(first[rows], second[columns], *region).clip(0, np.minimum(own, others))
    whole = own + (others - shared) * (1 if crowd is None else ~crowd[columns])
    result = np.zeros((len(first), len(second)))
    result[rows, columns] = (shared / whole.clip(PARALLEL)).round(DIGITS)
    return result


def visible(corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(n, 16, 2): the corners of each one's part on a picture of this height and width, among NaN."""
    starts, steps, first, last = _inner_edges(corners, of_corners(np.array([0, 0, *size[::-1]])))
    shares = np.where(first < last, [first, last], np.nan)[..., None]
    return np.concatenate(starts + shares * steps, -2)


def _shared_area(*each: np.ndarray) -> np.ndarray:
    if len(each) == 1:
        return areas(each[0])
    origin = each[0][..., :1, :].astype(float)
    starts, steps, first, last = _inner_edges(*(corners - origin for corners in each))
    return ((last - first).clip(0) * _cross(starts, steps)).sum(-1) / 2


def _inner_edges(*each: np.ndarray) -> tuple[np.ndarray, ...]:
    """Every edge's start and step (..., edges, 2), and the shares of it between which it lies inside all the others."""
    shrunk = [
        corners - share * (corners - corners.mean(-2, keepdims=True))
        for corners, share in zip(np.broadcast_arrays(*each), SHRINKING, strict=False)
    ]
    starts = np.concatenate(shrunk, -2)
    steps = np.concatenate([np.roll(corners, -1, -2) for corners in shrunk], -2) - starts
    # (..., edges, edges): how far each edge starts inside the line of each other, and how that changes along it.
    depths = _cross(steps[..., None, :, :], starts[..., None, :] - starts[..., None, :, :])
    slopes = _cross(steps[..., None, :, :], steps[..., None, :])
    owners = np.arange(starts.shape[-2]) // 4
    is_other, crossings = owners[:, None] != owners, -depths / np.where(slopes == 0, PARALLEL, slopes)
    first = np.where(is_other & (slopes >= 0), crossings, 0).max(-1)
    return starts, steps, first, np.where(is_other & (slopes < 0), crossings, 1).min(-1)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
