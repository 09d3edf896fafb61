"""labelme's JSON, a file for each image. AnyLabeling and X-AnyLabeling write it too."""

import base64
import hashlib
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image

from detr.data.formats.collector import Collector, Shape, collecting_reader, file_by_file
from detr.data.formats.shapes import Box, around, around_ellipse, around_outline, outline_of_ellipse, without
from detr.data.formats.text import is_set, json_values, number, peek
from detr.io.files import cache_folder, make_writable_folder, replacing
from detr.tasks.keypoints.poses import HIDDEN, VISIBLE
from detr.tasks.masks.polygons import NO_OUTLINE, outline_of, traced

_SHAPES = re.compile(rb'"shapes"\s*:\s*\[')
_ROTATED = ("rotation", "oriented_rectangle")
_ENCLOSING = ("rectangle", "polygon", "circle", "mask", "quadrilateral", *_ROTATED)
_IGNORED, _BACKGROUND = "__ignore__", "_background_"


def claims(path: Path) -> bool:
    return any(_SHAPES.search(peek(path, size)) for size in (2**14, -(2**20)))


def collect(path: Path, collector: Collector) -> None:
    (document,) = json_values(path)
    written = str(document.get("imagePath") or path.stem)
    # The tool pairs the two files by name. imagePath goes stale when they are renamed.
    paired = path.stem + Path(written).suffix
    name = written if not collector.nearby(paired, path) and collector.nearby(written, path) else paired
    if document.get("imageData") and not (
        collector.nearby(name, path) or len(collector.draft.finder.search(name)) == 1
    ):
        name = str(_unpacked(base64.b64decode(document["imageData"]), paired))
    image = collector.image(
        name, path, number(document.get("imageHeight")), number(document.get("imageWidth"))
    )
    # From the top down, since the background cuts holes in what was drawn before it.
    shapes, holes = [], NO_OUTLINE
    for shape in reversed(document["shapes"]):
        if shape.get("label") != _BACKGROUND:
            shapes.append(_shape(shape, holes))
        elif _kind(shape) in _ENCLOSING:
            holes = np.concatenate([holes, _box_and_outline(shape)[1]])
    collector.shapes(image, reversed(shapes))


def _unpacked(picture: bytes, name: str) -> Path:
    """A file of the picture that is only inside its labels."""
    path = cache_folder() / "labelme" / hashlib.sha256(picture).hexdigest()[:32] / name
    if not path.is_file():
        make_writable_folder(path.parent)
        # A run's processes all come here.
        with FileLock(path.with_name(".lock")), replacing(path) as unfinished:
            unfinished.write_bytes(picture)
    return path.absolute()


def _shape(shape: dict[str, Any], holes: np.ndarray) -> Shape:
    kind, name = _kind(shape), shape.get("label")
    read = Shape(name, None, kind, None, shape.get("group_id"), is_set(shape.get("difficult")))
    if kind == "point" and len(shape["points"]) == 1:
        x, y = map(number, shape["points"][0])
        return read._replace(points={str(name): (x, y, HIDDEN if read.crowd else VISIBLE)})
    if kind not in _ENCLOSING or name == _IGNORED:
        return read
    if kind == "rectangle":
        return read._replace(box=around(shape["points"]))
    box, outline = _box_and_outline(shape)
    read = read._replace(rotated=outline if kind in _ROTATED else None)
    if (rest := without(outline, holes)) is not None:
        box, outline = around_outline(rest), rest
    return read._replace(box=box, outline=outline)


def _kind(shape: dict[str, Any]) -> str:
    return (shape.get("shape_type") or "polygon").strip().lower()


def _box_and_outline(shape: dict[str, Any]) -> tuple[Box, np.ndarray]:
    kind, points = _kind(shape), shape["points"]
    if kind == "circle":
        centre, edge = (list(map(number, point)) for point in points)
        radius = math.dist(centre, edge)
        x, y, width, height = box = around_ellipse(centre[0], centre[1], radius, radius)
        return box, outline_of_ellipse(x + width / 2, y + height / 2, width / 2, height / 2)
    x, y, width, height = box = around(points)
    if kind == "rectangle":
        return box, outline_of([[x, y, x + width, y, x + width, y + height, x, y + height]])
    if kind != "mask":
        return box, outline_of([points])
    box = x, y, width + 1, height + 1  # its points are its first pixel and its last
    try:  # a PNG of the box's pixels
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as image:
            return box, traced(np.asarray(image.convert("L")) > 0, np.floor([x, y]))
    except (OSError, KeyError, TypeError, ValueError, Image.DecompressionBombError):
        return box, NO_OUTLINE


READERS = (
    collecting_reader(
        title="labelme",
        precedence=50,
        suffixes=(".json",),
        claims=claims,
        collect=file_by_file(collect),
        one_for_each_image=True,
    ),
)
