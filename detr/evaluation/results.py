"""COCO's results format: a JSON list of `{"image_id", "category_id", "bbox": [x, y, w, h], "score"}`."""

import gzip
import json
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detr.errors import InputError
from detr.evaluation.result_fit import refuse_other_classes, refuse_other_scales
from detr.evaluation.result_ids import check_file_names, images_of, key_of, labels_by_id, labels_by_name
from detr.io.events import log
from detr.io.files import replacing
from detr.io.text import decode, parse_json
from detr.structures.box_forms import REMEDY, refuse_other_forms
from detr.structures.detections import DetectionTable
from detr.structures.split import Split
from detr.tasks import SHAPE_TASKS
from detr.tasks.interface import UnusableShape

_FORM = 'a list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}'
_ROWS_AT_ONCE = 10_000


def write_results(path: Path, split: Split, table: DetectionTable) -> None:
    """Write `table` with the split's own image and category ids."""
    ids = [split.image_id(image) for image in range(len(split))]
    categories = np.asarray(split.classes.ids, np.int64)
    with replacing(path) as partial, partial.open("w", encoding="ascii", newline="\n") as file:
        file.write("[")
        for start in range(0, len(table), _ROWS_AT_ONCE):
            part = table[start : start + _ROWS_AT_ONCE]
            columns: dict[str, list[Any]] = {
                "image_id": [ids[image] for image in part.images],
                "category_id": categories[part.labels].tolist(),
                "bbox": part.boxes.tolist(),
            }
            for shapes in part.by_task.values():
                columns |= shapes.to_json()
            columns["score"] = part.scores.tolist()
            rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            file.write(("," if start else "") + json.dumps(rows, separators=(",", ":"))[1:-1])
        file.write("]\n")


class ResultsFile:
    """A results file, or what `detr predict --json` wrote."""

    def __init__(self, path: Path) -> None:
        self._path, self._rows = path, load_rows(path)
        for number, row in enumerate(self._rows, 1):
            if not isinstance(row, dict):
                raise InputError(f"{path}: detection {number} is {_short(row)}. The file should be {_FORM}.")
        self.tasks = tuple(
            task.asked() for task in SHAPE_TASKS if any(row.get(task.result_key) for row in self._rows)
        )

    def on(self, split: Split) -> DetectionTable:
        path, rows = self._path, self._rows
        if not rows:
            return DetectionTable.empty()
        scores = _numbers(path, self._column("score"), "score", ())
        file_key = next((key for key in ("file", "file_name") if key in rows[0]), None)
        ids = self._column("image_id") if "image_id" in rows[0] or not file_key else None
        images = images_of(path, split, ids, self._column(file_key) if file_key else None)
        by_task, areas = self._shapes(split.sizes[images]), None
        if by_task and not rows[0].get("bbox"):  # as pycocotools takes them
            boxes, areas = next(iter(by_task.values())).boxes_and_areas()
        else:
            boxes = _numbers(path, self._column("bbox"), "bbox", (4,))
            _check_form(path, boxes, split.sizes[images][:, ::-1])
        table = DetectionTable(images, np.zeros(len(rows), np.int64), scores, boxes, areas, by_task=by_task)
        refuse_other_scales(path, split, table)
        if file_key and ids:
            check_file_names(path, split, self._column(file_key), table)
        if named := all(isinstance(row.get("name"), str) for row in rows):
            table = replace(table, labels=labels_by_name(path, self._column("name"), split.classes))
        else:
            table = replace(table, labels=labels_by_id(path, self._column("category_id"), split, table))
        refuse_other_classes(path, split, table, self._column("name" if named else "category_id"), named)
        return table[table.labels >= 0]

    def _column(self, key: str) -> list[Any]:
        values = [row.get(key) for row in self._rows]
        if None in values:
            raise InputError(
                f"{self._path}: detection {values.index(None) + 1} has no {key}. It should be {_FORM}."
            )
        return values

    def _shapes(self, sizes: np.ndarray) -> dict[str, Any]:
        """A task of which some are unusable is left out, if there are boxes to score all the same."""
        by_task = {}
        for task in self.tasks:
            values = [row.get(task.result_key) for row in self._rows]
            try:
                by_task[task.name] = task.from_results(values, sizes)
            except UnusableShape as error:
                fault = (
                    f"{self._path}: the {task.result_key} of detection {error.row + 1} is {_short(values[error.row])}. "
                    f"It should be {error.expected}."
                )
                if not self._rows[0].get("bbox"):
                    raise InputError(fault) from None
                log.warning("%s Only the boxes are scored.", fault)
        return by_task


def load_rows(path: Path) -> list[Any]:
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        reason = "it is a folder" if path.is_dir() else getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} ({reason}). Name a JSON file of detections.") from error
    values = list(parse_json(decode(data, path), path))
    value = values if len(values) > 1 else values[0]
    if isinstance(value, dict):  # one line of JSON Lines, or a dataset file with scores
        is_row = value.keys() & {"bbox", *(task.result_key for task in SHAPE_TASKS)}
        value = [value] if is_row else _with_names(value)
    if not isinstance(value, list):
        raise InputError(f"{path} holds no detections. It should be {_FORM}.")
    return value


def _with_names(document: dict[str, Any]) -> Any:
    """A dataset file's annotations, with the names that its own ids stand for."""
    rows = document.get("annotations")
    for section, id_key, name_key in (
        ("images", "image_id", "file_name"),
        ("categories", "category_id", "name"),
    ):
        with suppress(KeyError, TypeError):  # it lacks the section, or lists only some
            names = {key_of(entry["id"]): entry[name_key] for entry in document[section]}
            rows = [row | {name_key: names[key_of(row[id_key])]} for row in document["annotations"]]
            document = document | {"annotations": rows}
    return rows


def _numbers(path: Path, values: list[Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    def convert(some: list[Any]) -> np.ndarray | None:
        try:
            array = np.array(some, np.float64)
        except (ValueError, TypeError, OverflowError):
            return None
        return array if array.shape[1:] == shape and np.isfinite(array).all() else None

    if (array := convert(values)) is not None:
        return array
    bad = next(row for row, value in enumerate(values) if convert([value]) is None)
    wanted = "four finite numbers" if shape else "a finite number"
    raise InputError(
        f"{path}: the {key} of detection {bad + 1} is {_short(values[bad])}. It should be {wanted}."
    )


def _check_form(path: Path, boxes: np.ndarray, sizes: np.ndarray) -> None:
    """`sizes` are each box's image's width and height."""
    if (negative := np.flatnonzero((boxes[:, 2:] < 0).any(1))).size:
        log.warning(
            "%s: %d boxes have a negative size, first that of detection %d, and can match nothing. %s",
            *(path, len(negative), negative[0] + 1, REMEDY),
        )
    refuse_other_forms(path, boxes, sizes)


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."
