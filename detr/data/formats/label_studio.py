"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the image."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detr.data.formats.collector import Collector, collecting_reader
from detr.data.formats.layout import suffix_of
from detr.data.formats.shapes import Box, around, around_ellipse, outline_of_ellipse, turned
from detr.data.formats.text import json_values, number, peek
from detr.errors import InputError
from detr.media.images import IMAGE_SUFFIXES
from detr.structures.outlines import outline_of

Entry = dict[str, Any]
_SIGNS = re.compile(rb'"(rectangle|polygon|ellipse|brush|keypoint)labels"\s*:|"result"\s*:\s*\[\s*[{\]]')
_TASK = re.compile(rb'"(data|annotation_id|original_width)"\s*:')


def claims(path: Path) -> bool:
    start = peek(path, 2**20)
    return bool(_SIGNS.search(start) and (_TASK.search(start) or _TASK.search(peek(path, -(2**20)))))


def collect(path: Path, collector: Collector) -> None:
    collector.draft.relative = True
    tasks = [task for value in json_values(path) for task in (value if isinstance(value, list) else [value])]
    tasks = list(map(_in_full_form, tasks))
    # Predictions count only in a file that nobody has worked on yet, such as `detr label` writes.
    section = "annotations" if any(task.get("annotations") for task in tasks) else "predictions"
    versions: dict[tuple[str, str], list[Entry]] = {}
    for task in tasks:
        entries = [each for each in task.get(section) or () if isinstance(each, dict)]
        key = _image_name(task["data"], path), str(task["data"].get("split") or "")
        versions.setdefault(key, []).extend(each for each in entries if not each.get("was_cancelled"))

    for (name, subset), entries in versions.items():
        if not entries:
            collector.draft.note("unlisted_image", path, f"the task of {name} is skipped or not done")
            continue
        image = collector.image(name, path, subset=subset)
        if len(entries) > 1:
            collector.note("several_annotations", image, f"{len(entries)} annotations")
        chosen = max(
            reversed(entries), key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or "")
        )
        for region in _regions(chosen.get("result") or []):
            names = [name for key, names in region.items() if key.endswith("labels") for name in names]
            if box := _box(region):
                outline = partial(_outline, region) if region.keys() & {"points", "radiusX"} else None
                for label in names or region.get("choices") or [None]:
                    collector.box(image, label, box, outline=outline)
            elif names:
                collector.note("unread_shape", image, f"a brush stroke, point or track of {names[0]}")


def _in_full_form(task: Entry) -> Entry:
    """From JSON-MIN's, or from an annotation that cloud storage holds in a file of its own."""
    if "task" in task and "result" in task:
        return {"data": task["task"]["data"], "annotations": [task]}
    if isinstance(task.get("data"), dict):
        return task | {"annotations": task.get("annotations") or task.get("completions")}
    shapes = [shape for value in task.values() if isinstance(value, list) for shape in value]
    result = [{"value": shape} for shape in shapes if isinstance(shape, dict)]
    return {"data": task, "annotations": [{"result": result}] if result or task.get("annotation_id") else []}


def _image_name(data: Entry, path: Path) -> str:
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    images = [text for text in texts if any(suffix_of(part) in IMAGE_SUFFIXES for part in text.split("?"))]
    if not (name := next(iter(images), data.get("image"))) or not isinstance(name, str):
        raise InputError(f"{path} has a task without an image. Export the images' project, as JSON or COCO.")
    return name.strip()


def _regions(result: list[Entry]) -> Iterator[Entry]:
    """A shape, its labels and its attributes can be separate results under one id."""
    regions: dict[Any, Entry] = {}
    for place, item in enumerate(result):
        size = {key: item[key] for key in ("original_width", "original_height") if key in item}
        regions.setdefault(item.get("id") or place, {}).update(item.get("value") or {}, **size)
    yield from regions.values()


def _degrees_and_scales(region: Entry) -> tuple[float, tuple[float, ...]]:
    """A turn is one in pixels, so it needs the image's shape: width, height, width, height."""
    degrees = number(region.get("rotation") or 0)
    return degrees, tuple(
        number(region.get(f"original_{side}")) if degrees else 1 for side in ("width", "height")
    ) * 2


def _outline(region: Entry) -> np.ndarray:
    """As fractions of the image."""
    if "points" in region:
        return outline_of([region["points"]]) / 100
    degrees, scales = _degrees_and_scales(region)
    x, y, radius_x, radius_y = np.multiply(
        [number(region.get(key)) for key in ("x", "y", "radiusX", "radiusY")], scales
    )
    return outline_of_ellipse(x, y, radius_x, radius_y, degrees) / [100 * scale or 1 for scale in scales[:2]]


def _box(region: Entry) -> Box | None:
    """As fractions of the image."""
    degrees, scales = _degrees_and_scales(region)

    def pixels(*keys: str) -> Box:
        return tuple(number(region.get(key)) * scale for key, scale in zip(keys, scales, strict=True))

    if "points" in region:
        return tuple(value / 100 for value in around(region["points"]))
    if "radiusX" in region:
        x, y, radius_x, radius_y = pixels("x", "y", "radiusX", "radiusY")
        box = around_ellipse(x, y, radius_x, radius_y, degrees)
    elif "height" in region:
        box = turned(pixels("x", "y", "width", "height"), degrees, about_corner=True)
    else:
        return None
    return tuple(value / (100 * scale or float("nan")) for value, scale in zip(box, scales, strict=True))


READERS = (
    collecting_reader(
        title="Label Studio JSON", precedence=70, suffixes=(".json",), claims=claims, collect=collect
    ),
)
