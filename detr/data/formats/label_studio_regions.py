"""The shapes in a Label Studio annotation. They are read in percent of the image, and given in fractions."""

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from detr.data.formats.collector import Shape
from detr.data.formats.shapes import (
    MOST_PIXELS,
    Box,
    around,
    around_ellipse,
    around_outline,
    outline_of_ellipse,
    rotated,
    turned,
)
from detr.data.formats.text import number
from detr.tasks.keypoints.poses import VISIBLE
from detr.tasks.masks.polygons import outline_of, traced

Entry = dict[str, Any]
_GEOMETRY = {"x", "points", "rle", "vertices", "imageDataURL", "sequence"}
_SIZE = ("original_width", "original_height")


def is_region(item: Entry) -> bool:
    """Whether a result is a shape or a shape's class, and not a relation, a choice or a stretch of text."""
    value = item.get("value") or {}
    return "start" not in value and any(key in _GEOMETRY or key.endswith("labels") for key in value)


def shapes_in(result: list[Entry]) -> Iterator[Shape]:
    """A shape, its labels and its attributes can be separate results under one id."""
    regions: dict[Hashable, Entry] = {}
    for place, item in enumerate(result):
        size = {key: item[key] for key in _SIZE if key in item}
        regions.setdefault(item.get("id") or place, {}).update(item.get("value") or {}, **size)
    groups = _groups(result)
    for key, region in regions.items():
        if not is_region({"value": region}):
            continue
        box, outline = _box_and_outline(region)
        shape = Shape(
            None, box, "point, line or damaged brush mask", outline, groups.get(key), rotated=_rotated(region)
        )
        names = [name for field, names in region.items() if field.endswith("labels") for name in names]
        if box is None and "x" in region and names:
            point = number(region["x"]) / 100, number(region.get("y")) / 100, VISIBLE
            shape = shape._replace(points=dict.fromkeys(map(str, names), point))
        yield from (shape._replace(name=name) for name in names or region.get("choices") or [None])


def _groups(result: list[Entry]) -> dict[Hashable, Hashable]:
    """By region, one of those that it is linked with: as child and parent, or by a relation without a label."""
    members: dict[Hashable, list[Hashable]] = {}
    for item in result:
        ends = item.get("from_id") or item.get("parentID"), item.get("to_id") or item.get("id")
        if all(ends) and not item.get("labels"):  # a label such as "follows" relates two objects
            one, other = (members.setdefault(end, [end]) for end in ends)
            if one is not other:
                one += other
                members |= dict.fromkeys(other, one)
    return {key: group[0] for key, group in members.items()}


def _brush_outline(region: Entry) -> np.ndarray | None:
    """None if it is no brush mask, or a damaged one."""
    try:
        width, height = (int(region[key]) for key in _SIZE)
        alpha = _alpha(bytes(region["rle"]), height * width).reshape(height, width)
        return traced(alpha > alpha.max() // 2) / (width, height)  # a stroke's edge is smoothed
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _alpha(packed: bytes, pixels: int) -> np.ndarray:
    """(pixels,) the last channel of a brush's RGBA.

    The header has the number of values in 32 bits, their width less one in 5, and four widths less one in 4 each.
    Each run then says whether it repeats one value, which of the four widths its length has, and that length less one.
    """
    bits, place = f"{int.from_bytes(packed):0{8 * len(packed)}b}", 0

    def take(count: int) -> int:
        nonlocal place
        place += count
        if place > len(bits):
            raise ValueError("cut off")
        return int(bits[place - count : place], 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * pixels or pixels > MOST_PIXELS or value_bits > 8:
        raise ValueError("not this picture's bytes")
    values, lengths = [], []
    while total > 0:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        values += [take(value_bits) for _ in range(1 if repeats else length)]
        lengths += [length] if repeats else [1] * length
        total -= length
    return np.repeat(np.array(values, np.uint8), np.diff(np.cumsum(lengths) // 4, prepend=0))


def _rotated(region: Entry) -> np.ndarray | None:
    if "height" not in region or not (degrees := number(region.get("rotation") or 0)):
        return None
    sides = [number(region.get(key)) or math.nan for key in _SIZE]
    box = np.multiply([number(region.get(key)) for key in ("x", "y", "width", "height")], sides * 2) / 100
    return rotated(tuple(box.tolist()), degrees, about_corner=True) / sides


def _box_and_outline(region: Entry) -> tuple[Box | None, np.ndarray | None]:
    if "points" in region:
        return tuple(value / 100 for value in around(region["points"])), outline_of([region["points"]]) / 100
    # A turn is one in pixels, so it needs the image's shape: width, height, width, height.
    degrees = number(region.get("rotation") or 0)
    scales = [number(region.get(key)) if degrees else 1 for key in _SIZE] * 2

    def pixels(*keys: str) -> Box:
        return tuple(number(region.get(key)) * scale for key, scale in zip(keys, scales, strict=True))

    outline = None
    if "radiusX" in region:
        ellipse = *pixels("x", "y", "radiusX", "radiusY"), degrees
        box = around_ellipse(*ellipse)
        outline = outline_of_ellipse(*ellipse) / [100 * scale or 1 for scale in scales[:2]]
    elif (painted := _brush_outline(region)) is not None:
        return around_outline(painted), painted
    elif "height" in region:
        box = turned(pixels("x", "y", "width", "height"), degrees, about_corner=True)
    else:
        return None, None
    return tuple(value / (100 * scale or math.nan) for value, scale in zip(box, scales, strict=True)), outline
