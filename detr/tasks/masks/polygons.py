"""Between the polygons of one object and its pixels.

An outline is an array (points, 2) of x and y, in which a row of NaN ends each polygon. Its mask is the union of the
polygons, each filled by the even-odd rule, as in COCO. An object without one has no points.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pycocotools import mask as coco

from detr.tasks.masks.rle import Rle, bitmap_of, patch_of

NO_OUTLINE = np.zeros((0, 2))
_END = np.full((1, 2), np.nan)


def outline_of(polygons: Iterable[Any]) -> np.ndarray:
    """From pairs of x and y, or flat lists of them. A polygon of under three points is left out, and what is no
    number spoils the whole outline."""
    try:
        parts = [np.array(polygon, float).reshape(-1, 2) for polygon in polygons]
    except (TypeError, ValueError, OverflowError):
        return NO_OUTLINE
    if not all(np.isfinite(part).all() for part in parts):
        return NO_OUTLINE
    return np.concatenate([NO_OUTLINE, *(rows for part in parts if len(part) > 2 for rows in (part, _END))])


def polygons_of(outline: np.ndarray) -> list[np.ndarray]:
    ends = np.flatnonzero(np.isnan(outline[:, 0]))
    return [part[:-1] for part in np.split(outline, ends + 1)[:-1]]


def as_one_polygon(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Each ring hangs on the first by a line that is walked both ways, and so fills nothing. A ring inside
    another is a hole."""
    if len(rings) < 2:
        return rings[0] if rings else NO_OUTLINE
    start = rings[0][:1]
    elbows = [np.array([[ring[0, 0], start[0, 1]]]) for ring in rings]  # a slanted line could round to a gap
    walks = [(elbow, ring, ring[:1], elbow, start) for ring, elbow in zip(rings, elbows, strict=True)]
    return np.concatenate([part for walk in walks for part in walk][1:-1])


def traced(bitmap: np.ndarray, corner: ArrayLike = (0, 0)) -> np.ndarray:
    """The outline that gives exactly these pixels, with the bitmap's top left at `corner` (x, y)."""
    import cv2

    rows, columns = (np.flatnonzero(bitmap.any(axis)) for axis in (1, 0))
    if not len(rows):
        return NO_OUTLINE
    # Contours run through the centres of pixels. At twice the size, those round to the pixels' corners.
    doubled = bitmap[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].repeat(2, 0).repeat(2, 1)
    contours, _ = cv2.findContours(doubled.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0] + 1) // 2 for contour in contours]
    return outline_of([as_one_polygon(rings) + np.add(corner, (columns[0], rows[0]))])


def traced_rle(rle: Rle) -> np.ndarray:
    patch, (top, left) = patch_of(rle)
    return traced(patch, (left, top))


def simplified(rle: Rle) -> np.ndarray:
    """An outline that a person can edit: few points, within about a pixel, and no holes."""
    import cv2

    patch, (top, left) = patch_of(rle)
    if not patch.size:
        return NO_OUTLINE
    doubled = patch.repeat(2, 0).repeat(2, 1).astype(np.uint8)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rings = ((cv2.approxPolyDP(contour, 1.5, closed=True)[:, 0] + 1) // 2 for contour in contours)
    return outline_of(rings) + np.array([left, top])


def one_polygon_within(outline: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """For formats that hold one polygon for an object, inside a picture of this height and width."""
    rings = polygons_of(outline)
    sticks_out = any(((ring < -1) | (ring > np.add(size[::-1], 1))).any() for ring in rings)
    # In one polygon, the overlap of two parts would be a hole.
    overlaps = len(rings) > 1 and sum(
        int(coco.area(rle_of(outline_of([ring]), size))) for ring in rings
    ) > coco.area(rle_of(outline, size))
    if sticks_out or overlaps:
        rings = polygons_of(traced_rle(rle_of(outline, size)))
    return as_one_polygon(rings).clip(0, size[::-1])


def rle_of(outline: np.ndarray, size: Sequence[int]) -> Rle:
    """Its pixels on a picture of this height and width, as pycocotools draws them."""
    polygons = [polygon.ravel().tolist() for polygon in polygons_of(outline)]
    return coco.merge(coco.frPyObjects(polygons or [[0.0] * 6], *size))


def drawn_in(outline: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The bool mask inside `box` (x1, y1, x2, y2), stretched to `size` (height, width)."""
    return bitmap_of(rle_of((outline - box[:2]) / (box[2:] - box[:2]) * size[::-1], size))
