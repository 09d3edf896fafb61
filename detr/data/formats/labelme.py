"""labelme's JSON, a file for each image. AnyLabeling and X-AnyLabeling write it too."""

import base64
import io
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detr.data.formats.collector import Collector, collecting_reader
from detr.data.formats.shapes import Box, around, around_all, around_ellipse, outline_of_ellipse, union
from detr.data.formats.text import is_set, json_values, number, peek
from detr.structures.outlines import NO_OUTLINE, outline_of, traced

_SHAPES = re.compile(rb'"shapes"\s*:\s*\[')
_OUTLINED = ("rectangle", "polygon", "mask", "rotation", "oriented_rectangle", "quadrilateral")
_NO_CLASS = ("__ignore__", "_background_")


def claims(path: Path) -> bool:
    return any(_SHAPES.search(peek(path, size)) for size in (2**14, -(2**20)))


def collect(path: Path, collector: Collector) -> None:
    (document,) = json_values(path)
    written = str(document.get("imagePath") or path.stem)
    # The tool pairs the two files by name. imagePath goes stale when they are renamed.
    paired = path.stem + Path(written).suffix
    name = written if not collector.nearby(paired, path) and collector.nearby(written, path) else paired
    image = collector.image(
        name, path, number(document.get("imageHeight")), number(document.get("imageWidth"))
    )

    # Outlines of one class that share a group are the parts of one object.
    objects: dict[Any, list[tuple[dict[str, Any], Box]]] = {}
    for place, shape in enumerate(document["shapes"]):
        kind, group = _kind(shape), shape.get("group_id")
        if kind not in (*_OUTLINED, "circle") or shape.get("label") in _NO_CLASS:
            collector.note("unread_shape", image, f"a {kind} of {shape.get('label')}")
            continue
        key = (shape.get("label"), group) if group is not None and kind in ("polygon", "mask") else place
        objects.setdefault(key, []).append((shape, _box(kind, shape["points"])))
    for parts in objects.values():
        shape, box = parts[0]
        box = around_all(box for _, box in parts) if len(parts) > 1 else box
        outline = (
            None if _kind(shape) == "rectangle" else partial(union, (_outline(part) for part, _ in parts))
        )
        collector.box(image, shape.get("label"), box, is_set(shape.get("difficult")), outline)


def _kind(shape: dict[str, Any]) -> str:
    return (shape.get("shape_type") or "polygon").strip().lower()


def _outline(shape: dict[str, Any]) -> np.ndarray:
    x, y, width, height = _box(_kind(shape), shape["points"])
    if _kind(shape) == "circle":
        return outline_of_ellipse(x + width / 2, y + height / 2, width / 2, height / 2)
    if _kind(shape) != "mask":
        return outline_of([shape["points"]])
    try:  # a PNG of the box's pixels
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as image:
            return traced(np.asarray(image.convert("L")) > 0, np.floor([x, y]))
    except (OSError, KeyError, TypeError, ValueError, Image.DecompressionBombError):
        return NO_OUTLINE


def _box(kind: str, points: list[Any]) -> Box:
    if kind != "circle":
        return around(points)
    centre, edge = (list(map(number, point)) for point in points)
    return around_ellipse(centre[0], centre[1], math.dist(centre, edge), math.dist(centre, edge))


READERS = (
    collecting_reader(
        title="labelme",
        precedence=50,
        suffixes=(".json",),
        claims=claims,
        collect=collect,
        one_for_each_image=True,
    ),
)
