"""Ultralytics' NDJSON, one of YOLO's layouts: a line about the dataset, then one for each image with its rows."""

import math
import re
from pathlib import Path
from typing import Any

from detr.data.formats.collector import Collector, Shape, collecting_reader, file_by_file
from detr.data.formats.shapes import around
from detr.data.formats.text import class_name, json_values, number, peek
from detr.errors import InputError
from detr.tasks.keypoints.poses import VISIBLE
from detr.tasks.masks.polygons import outline_of

_HEADER = re.compile(rb'"type"\s*:\s*"dataset"')
_ROWS_OF_TASK = {"detect": "boxes", "segment": "segments", "pose": "pose", "obb": "obb"}


def claims(path: Path) -> bool:
    return bool(_HEADER.search(peek(path, 2**16)))


def collect(path: Path, collector: Collector) -> None:
    values = json_values(path)
    header, draft = next(values), collector.draft
    if (task := str(header.get("task") or "detect").strip().lower()) not in _ROWS_OF_TASK:
        raise InputError(
            f"{path} is for the task {task}, which has no boxes. Export one of {', '.join(_ROWS_OF_TASK)}."
        )
    listed = header.get("class_names") or {}
    names = {
        int(key): class_name(str(name))
        for key, name in (listed.items() if isinstance(listed, dict) else enumerate(listed))
    }
    if any(collector.names.setdefault(key, name) != name for key, name in names.items()):
        raise InputError(
            f"{path} numbers the classes unlike the file before it. Name both as [a,b], to join them by name."
        )
    for key in names:
        collector.label(str(key))
    collector.flip_idx, points = header.get("flip_idx"), tuple(map(int, header.get("kpt_shape") or (0, 3)))
    collector.points_are_in_order = collector.numbered = draft.relative = True
    draft.where_images_are = "; its url is never fetched, so put it in images/SPLIT beside the labels"

    for record in values:
        name, split = record["file"], record.get("split") or ""
        placed = f"{header.get('path') or '.'}/images/{split}/{name}"
        is_placed = header.get("path") and collector.nearby(placed, path, split)
        image = collector.image(placed if is_placed else name, path, subset=split, once=True)
        # An image may have its objects in several forms.
        forms = {form: rows for form, rows in (record.get("annotations") or {}).items() if rows}
        form = _ROWS_OF_TASK[task] if _ROWS_OF_TASK[task] in forms else next(iter(forms), "")
        collector.shapes(image, (_shape(form, row, names, points, path) for row in forms.get(form, ())))


def _shape(form: str, row: list[Any], names: dict[int, str], points: tuple[int, ...], path: Path) -> Shape:
    key, *values = map(number, row)
    if not key.is_integer() or key < 0 or (names and key not in names):
        raise InputError(
            f"{path}: a row has the class {row[0]}, which class_names lacks. Correct one of them."
        )
    shape = Shape(f"{key:.0f}", None, f'row of {len(row)} numbers under "{form}"')
    if form in ("boxes", "bboxes", "pose") and len(values) >= 4:
        x, y, width, height = values[:4]
        count, size = points if form == "pose" and len(values) >= 4 + math.prod(points) else (0, 3)
        pose = {str(n): [*values[4 + n * size :][:size], VISIBLE][:3] for n in range(count)}
        return shape._replace(box=(x - width / 2, y - height / 2, width, height), points=pose or None)
    if form in ("segments", "obb") and len(values) >= (8 if form == "obb" else 6):
        polygon = values[: 8 if form == "obb" else len(values) // 2 * 2]
        return shape._replace(box=around(polygon), outline=outline_of([polygon]))
    return shape


READER = collecting_reader(
    title="Ultralytics NDJSON",
    precedence=95,
    suffixes=(".ndjson", ".jsonl"),
    claims=claims,
    collect=file_by_file(collect),
)
