"""The upright box and the outline of each shape that labelling tools draw. What is no number gives a box of NaN."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from pycocotools import mask

from detr.structures.quadrilaterals import of_sides
from detr.tasks.masks.polygons import NO_OUTLINE, outline_of, rle_of, traced, traced_rle
from detr.tasks.masks.rle import bitmap_of, checked_rle

Box = tuple[float, ...]  # x, y, width, height
NO_BOX: Box = (math.nan,) * 4
_ELLIPSE_POINTS = 64
_MARGIN = 0.05  # of the longer side
MOST_PIXELS = 2**29  # of a mask, which a few letters can declare


def between(left: float, top: float, right: float, bottom: float) -> Box:
    return left, top, right - left, bottom - top


def around(points: Any) -> Box:
    """`points` are pairs of x and y, or one flat list of them."""
    try:
        pairs = np.array(points, float).reshape(-1, 2)
        return between(*pairs.min(0).tolist(), *pairs.max(0).tolist())
    except (TypeError, ValueError, OverflowError):
        return NO_BOX


def around_all(boxes: Iterable[Box]) -> Box:
    return around([(x, y, x + width, y + height) for x, y, width, height in boxes])


def turned(box: Box, degrees: float, about_corner: bool = False) -> Box:
    """Around `box` after a clockwise turn about its centre, or about its top left corner."""
    if not degrees:
        return box
    (x, y, width, height), (cos, sin) = box, _direction(degrees)
    across, down = abs(width * cos) + abs(height * sin), abs(width * sin) + abs(height * cos)
    if about_corner:
        width, height = width * cos - height * sin, width * sin + height * cos
    return x + (width - across) / 2, y + (height - down) / 2, across, down


def rotated(box: Box, degrees: float, about_corner: bool = False) -> np.ndarray:
    """The corners of that turned box, as an outline."""
    x, y, width, height = turned(box, degrees, about_corner)
    if not math.isfinite(x + y + width + height):
        return NO_OUTLINE
    return outline_of([of_sides(np.array([x + width / 2, y + height / 2, *box[2:], degrees]))])


def around_points(points: Any) -> Box:
    """For keypoints that have no box: x, y and a flag for each. The margin gives two level points an area."""
    try:
        triples = np.array(points, float).reshape(-1, 3)
    except (TypeError, ValueError, OverflowError):
        return NO_BOX
    x, y, width, height = around(triples[triples[:, 2] > 0, :2])
    margin = max(1, _MARGIN * max(width, height))
    return x - margin, y - margin, width + 2 * margin, height + 2 * margin


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = _direction(degrees)
    across, down = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - across, y - down, 2 * across, 2 * down


def around_segmentation(segmentation: Any) -> Box:
    """COCO's: a list of polygons, or a run-length encoded mask."""
    if isinstance(segmentation, list):
        return around_all(map(around, filter(None, _polygons(segmentation))))
    rle = checked_rle(segmentation)
    return tuple(mask.toBbox(rle).tolist()) if rle else NO_BOX


def outline_of_segmentation(segmentation: Any) -> np.ndarray:
    if isinstance(segmentation, list):
        return outline_of(_polygons(segmentation))
    rle = checked_rle(segmentation)
    return traced_rle(rle) if rle and math.prod(rle["size"]) <= MOST_PIXELS else NO_OUTLINE


def outline_of_ellipse(
    x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0
) -> np.ndarray:
    angles, (cos, sin) = np.linspace(0, 2 * math.pi, _ELLIPSE_POINTS, endpoint=False), _direction(degrees)
    points = np.stack([radius_x * np.cos(angles), radius_y * np.sin(angles)], 1)
    return outline_of([points @ [[cos, sin], [-sin, cos]] + (x, y)])


def union(parts: Iterable[np.ndarray]) -> np.ndarray:
    """One part that cannot be read spoils the whole."""
    outlines = list(parts)
    return np.concatenate(outlines) if all(map(len, outlines)) else NO_OUTLINE


def without(outline: np.ndarray, holes: np.ndarray) -> np.ndarray | None:
    """The pixels of `outline` that are not in `holes`. None if that is all of them, or they cannot be drawn."""
    if not len(outline) or not len(holes):
        return None
    corner = np.floor(np.nanmin(outline, 0))
    width, height = (np.ceil(np.nanmax(outline, 0)) - corner + 1).tolist()
    if max(width * height, np.nanmax(abs(holes - corner)) ** 2, max(width, height) ** 2) > MOST_PIXELS:
        return None
    whole, cut = (bitmap_of(rle_of(each - corner, (int(height), int(width)))) for each in (outline, holes))
    return traced(whole & ~cut, corner) if (whole & cut).any() else None


def around_outline(outline: np.ndarray) -> Box:
    return around(outline[~np.isnan(outline[:, 0])]) if len(outline) else (0, 0, 0, 0)


def _polygons(segmentation: list[Any]) -> list[Any]:
    """Some tools write a lone polygon without the list around it: flat, or as pairs of x and y."""
    is_lone = all(not isinstance(part, list) or (len(part) == 2) for part in segmentation)
    return [segmentation] if is_lone else segmentation


def _direction(degrees: float) -> tuple[float, float]:
    """Rounded, so that a quarter turn is exact."""
    angle = math.radians(degrees) if math.isfinite(degrees) else math.nan
    return round(math.cos(angle), 15), round(math.sin(angle), 15)
