"""COCO's results format: a JSON list of `{"image_id", "category_id", "bbox": [x, y, w, h], "score"}`."""

import gzip
import json
import re
import unicodedata
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from detr.console import log
from detr.errors import InputError, some_of
from detr.files import replacing
from detr.structures.classes import Classes
from detr.structures.detections import DetectionTable
from detr.structures.split import Split

_FORM = 'a list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}'
_ROWS_AT_ONCE = 10_000
_NOT_SPACE = re.compile(r"\S")


def write_results(path: Path, split: Split, table: DetectionTable) -> None:
    """Write `table` with the split's own image and category ids."""
    ids = [split.image_id(image) for image in range(len(split))]
    categories = np.asarray(split.classes.ids, np.int64)
    with replacing(path) as partial, partial.open("w", encoding="ascii", newline="\n") as file:
        file.write("[")
        for start in range(0, len(table), _ROWS_AT_ONCE):
            part = table[start : start + _ROWS_AT_ONCE]
            columns = part.images, categories[part.labels].tolist(), part.boxes.tolist(), part.scores.tolist()
            rows = [
                {"image_id": ids[image], "category_id": category, "bbox": box, "score": score}
                for image, category, box, score in zip(*columns, strict=True)
            ]
            file.write(("," if start else "") + json.dumps(rows, separators=(",", ":"))[1:-1])
        file.write("]\n")


def read_results(path: Path, split: Split) -> DetectionTable:
    """Read a results file, or what `detr predict --json` wrote, as detections on `split`."""
    rows = _load(path)
    if not rows:
        return DetectionTable.empty()
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InputError(f"{path}: detection {number} is {_short(row)}. The file should be {_FORM}.")

    def column(*keys: str) -> list[Any]:
        key = next((key for key in keys if key in rows[0]), keys[0])
        values = [row.get(key) for row in rows]
        if None in values:
            raise InputError(
                f"{path}: detection {values.index(None) + 1} has no {key}. It should be {_FORM}."
            )
        return values

    boxes = _numbers(path, column("bbox"), "bbox", (4,))
    scores = _numbers(path, column("score"), "score", ())
    images = _images(path, column("image_id", "file", "file_name"), split)
    if all(isinstance(row.get("name"), str) for row in rows):
        labels = _labels(path, column("name"), split.classes, by_name=True)
    else:
        labels = _labels(path, column("category_id"), split.classes, by_name=False)
    _check_form(path, boxes, split.sizes[images][:, ::-1])
    return DetectionTable(images, labels, scores, boxes)[labels >= 0]


def _load(path: Path) -> list[Any]:
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        text = data.decode(json.detect_encoding(data))
    except (OSError, EOFError, zlib.error) as error:
        reason = "it is a folder" if path.is_dir() else getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} ({reason}). Name a JSON file of detections.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. It should be JSON: {_FORM}.") from error
    try:
        value = _parse(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). It should be {_FORM}.") from error
    if isinstance(value, dict):  # one line of JSON Lines, or a dataset file with scores
        value = [value] if "bbox" in value else value.get("annotations")
    if not isinstance(value, list):
        raise InputError(f"{path} holds no detections. It should be {_FORM}.")
    return value


def _parse(text: str) -> Any:
    """One JSON value; or a list of those that follow one another, as in JSON Lines."""
    decoder, values, end = json.JSONDecoder(), [], 0
    while start := _NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    if not values:
        raise ValueError("it is empty")
    return values if len(values) > 1 else values[0]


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


def _images(path: Path, values: list[Any], split: Split) -> np.ndarray:
    """By id; or else by the file's path, name or stem, as some tools write them. One way must fit all."""
    keys = list(map(_key, values))
    distinct, images = list(dict.fromkeys(keys)), range(len(split))
    ids = _index(_key(split.image_id(image)) for image in images)
    found = {key: ids.get(key) for key in distinct}
    unknown = [key for key in distinct if found[key] is None]
    # A number is never taken for a stem: 12 could as well be the id of another split's image.
    if unknown and all(isinstance(value, str) for value in values):
        files, given = [_portable(split.files[image]) for image in images], list(map(_portable, distinct))
        ways = [([file.stem for file in files], [file.name for file in given])] + [
            tuple(["/".join(file.parts[-depth:]) for file in some] for some in (files, given))
            for depth in (1, 2, 3)
        ]
        for known, wanted in ways:
            places = list(map(_index(known).get, wanted))
            if None not in places and len(set(places)) == len(places):
                found, unknown = dict(zip(distinct, places, strict=True)), []
    if unknown:
        raise InputError(
            f"{path} names {len(unknown)} of its {len(distinct)} images by ids that {split.name} "
            f"does not have, such as {_short(unknown[0])}. Check --split and --data."
        )
    return np.array([found[key] for key in keys], np.int64)


def _labels(path: Path, values: list[Any], classes: Classes, by_name: bool) -> np.ndarray:
    """(D,) with -1 for a class that the dataset lacks."""
    keys = values if by_name else list(map(_key, values))
    distinct = tuple(dict.fromkeys(keys))
    named = dict(zip(distinct, Classes(distinct, (0,) * len(distinct)).labels_in(classes), strict=True))
    ids = {} if by_name else _index(map(str, classes.ids))
    if any(key in ids for key in distinct):
        named = {key: -1 if (label := ids.get(key)) is None else label for key in distinct}
    labels = np.array([named[key] for key in keys], np.int64)
    if unknown := [key for key in distinct if named[key] < 0]:
        known = [f"{number} {name}" for number, name in zip(classes.ids, classes.names, strict=True)]
        facts = f"classes that the dataset lacks ({some_of(unknown)}). The dataset has {some_of(known)}"
        if len(unknown) == len(distinct):
            raise InputError(f"{path} has only {facts}. Use those ids.")
        log.warning(
            "%s: left out %d detections of %s. If the file numbers its classes otherwise, AP is wrong.",
            *(path, (labels < 0).sum(), facts),
        )
    return labels


def _check_form(path: Path, boxes: np.ndarray, sizes: np.ndarray) -> None:
    """`sizes` are each box's image's width and height."""
    remedy = "A bbox should be x, y, width, height, in pixels."
    if (negative := np.flatnonzero((boxes[:, 2:] < 0).any(1))).size:
        log.warning(
            "%s: %d boxes have a negative size, first that of detection %d, and can match nothing. %s",
            *(path, len(negative), negative[0] + 1, remedy),
        )
    if 0 < boxes.max() < 1.5:
        raise InputError(f"{path}: the boxes look like fractions of the image. {remedy}")
    overhanging = (boxes[:, :2] + boxes[:, 2:] > 1.1 * sizes).any(1)
    if len(boxes) >= 10 and (boxes[:, 2:] >= boxes[:, :2]).all() and overhanging.mean() > 0.2:
        raise InputError(f"{path}: the boxes look like corners x1, y1, x2, y2. {remedy}")


def _key(value: Any) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _index(keys: Iterable[str]) -> dict[str, int | None]:
    """The place of each key; None for one that occurs twice."""
    places: dict[str, int | None] = {}
    for place, key in enumerate(keys):
        places[key] = None if key in places else place
    return places


def _portable(file: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", file).replace("\\", "/"))


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."
