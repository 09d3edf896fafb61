"""Label Studio's JSON and JSON-MIN, and the files of its target storage: tasks, their images and their annotations."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from detr.data.formats.collector import Collector, collecting_reader
from detr.data.formats.label_studio_regions import Entry, is_region, shapes_in
from detr.data.formats.layout import suffix_of
from detr.data.formats.text import json_values, number, peek
from detr.data.formats.xml_text import elements
from detr.errors import InputError
from detr.media.images import IMAGE_SUFFIXES

INTERFACE_FILE, MAX_INTERFACE_BYTES = "label_config.xml", 8 * 2**20
_SIGNS = re.compile(rb'"(rectangle|polygon|ellipse|brush|keypoint)labels"\s*:|"result"\s*:\s*\[\s*[{\]]')
_MIN_SIGNS = re.compile(rb'"(annotator|original_width)"\s*:')
_TASK = re.compile(rb'"(data|annotation_id|original_width)"\s*:')
_PLACE = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", "rle")


class _Version(NamedTuple):
    """What one annotation says of one image."""

    rank: tuple[bool, str, float]
    path: Path
    result: list[Entry]


def claims(path: Path) -> bool:
    start = peek(path, 2**20)
    if start.lstrip().startswith(b"[") and b'"annotation_id"' in start and _MIN_SIGNS.search(start):
        return True
    return bool(_SIGNS.search(start) and (_TASK.search(start) or _TASK.search(peek(path, -(2**20)))))


def collect(files: Sequence[Path], collector: Collector) -> None:
    """All files at once, since a storage has one for each annotation."""
    collector.draft.relative = True
    for (name, subset, _), (path, versions) in _versions(files, collector).items():
        if not versions:
            collector.draft.note("unlisted_image", path, f"the task of {name} is skipped or not done")
            continue
        chosen = max(reversed(versions), key=lambda version: version.rank)
        image = collector.image(name, chosen.path, subset=subset)
        if len(versions) > 1:
            collector.note("several_annotations", image, f"{len(versions)} annotations")
        with collector.reading(chosen.path):
            collector.shapes(image, shapes_in(chosen.result))


def _versions(
    files: Sequence[Path], collector: Collector
) -> dict[tuple[str, str, Path], tuple[Path, list[_Version]]]:
    """By an image's name, its split and its labels' folder: the first file to list it, and its annotations."""
    tasks: list[tuple[Path, Entry]] = []
    for path in files:
        with collector.reading(path):
            listed = (
                each
                for value in json_values(path)
                for each in (value if isinstance(value, list) else [value])
            )
            tasks += [(path, _in_full_form(task)) for task in listed]
    # Predictions count only where nobody has begun to work, as in what `detr label` writes.
    section = "annotations" if any(task.get("annotations") for _, task in tasks) else "predictions"
    targets: dict[str, None] = {}  # the interface's images that were drawn on
    for path, task in tasks:
        with collector.reading(path):
            regions = [
                item for each in _done(task, section) for item in each.get("result") or () if is_region(item)
            ]
            targets |= dict.fromkeys(item.get("to_name", "") for item in regions)
            if any("sequence" in item["value"] for item in regions):
                raise InputError(
                    f"{path} holds the tracks of a video, which are not read. Label its frames as images: "
                    "`detr label` writes them as a project."
                )

    found: dict[tuple[str, str, Path], tuple[Path, list[_Version]]] = {}
    shown = {folder: _shown_fields(folder) for folder in {path.parent for path in files}}
    for path, task in tasks:
        with collector.reading(path):
            data, done = task["data"], _done(task, section)
            fields = _fields(data, list(targets) or [""], shown[path.parent], path)
            for field in dict.fromkeys(fields.values()):
                pages = data[field] if isinstance(data[field], list) else [data[field]]
                for page, name in enumerate(pages):
                    key = name.strip(), str(data.get("split") or ""), path.parent
                    found.setdefault(key, (path, []))[1].extend(
                        _Version(
                            _rank(each), path, list(_on_page(each, fields, field, page, len(pages), path))
                        )
                        for each in done
                    )
    return found


def _done(task: Entry, section: str) -> list[Entry]:
    entries = (each for each in task.get(section) or () if isinstance(each, dict))
    return [each for each in entries if not each.get("was_cancelled") and not each.get("skipped")]


def _rank(annotation: Entry) -> tuple[bool, str, float]:
    time = annotation.get("updated_at") or annotation.get("created_at") or ""
    return bool(annotation.get("ground_truth")), str(time), max(0, number(annotation.get("id")))


def _in_full_form(task: Entry) -> Entry:
    """From JSON-MIN's, or from an annotation that a storage holds in a file of its own."""
    if "task" in task and "result" in task:
        return {"data": task["task"]["data"], "annotations": [task]}
    if isinstance(task.get("data"), dict):
        return task | {"annotations": task.get("annotations") or task.get("completions")}
    result = []
    for tool, values in task.items():
        # JSON-MIN has no ids. A shape and its labels, where they are two tools, are at the same place.
        seen: Counter[str] = Counter()
        for value in values if isinstance(values, list) else ():
            if isinstance(value, dict):
                seen[place := json.dumps([value.get(key) for key in _PLACE])] += 1
                result.append({"id": (place, seen[place]), "to_name": f"({tool})", "value": value})
    annotation = task | {"id": task.get("annotation_id"), "result": result}
    return {"data": task, "annotations": [annotation] if result or task.get("annotation_id") else []}


def _shown_fields(folder: Path) -> dict[str, str]:
    """By the name of each image in the interface, the field of a task's data that it shows."""
    file = folder / INTERFACE_FILE
    return {
        each.get("name", ""): (each.get("value") or each.get("valueList") or "").lstrip("$")
        for each in (elements(file, MAX_INTERFACE_BYTES) if file.is_file() else ())
        if each.tag == "image"
    }


def _fields(data: Entry, targets: list[str], shown: Mapping[str, str], path: Path) -> dict[str, str]:
    """For each of the interface's images, the field of `data` that holds its address, or a list of them."""
    texts = {key: value[0] if isinstance(value, list) and value else value for key, value in data.items()}
    texts = {key: text for key, text in texts.items() if isinstance(text, str)}
    images = [
        key for key, text in texts.items() if IMAGE_SUFFIXES & set(map(suffix_of, text.strip().split("?")))
    ]
    # A bare name beside an address is a note about the picture.
    images = [key for key in images if "/" in texts[key]] or images
    if "image" in texts and (len(targets) == 1 or not images):
        images = ["image"]
    fields = {}
    for target in targets:
        if (field := shown.get(target, target)) not in texts and len(images) != 1:
            if images:
                raise InputError(
                    f"{path} has a task with the images {' and '.join(images)}, and does not say which was drawn on. "
                    f"Export it as JSON, and save the labelling interface beside it as {INTERFACE_FILE}."
                )
            raise InputError(
                f"{path} has a task without an image. Export the images' project, as JSON or COCO."
            )
        fields[target] = field if field in texts else images[0]
    return fields


def _on_page(
    annotation: Entry, fields: Mapping[str, str], field: str, page: int, pages: int, path: Path
) -> Iterator[Entry]:
    for item in annotation.get("result") or ():
        if not is_region(item):  # a relation, or a region's attribute
            yield item
        elif fields[item.get("to_name", "")] == field:
            if (index := number(item.get("item_index", 0 if pages == 1 else None))) not in range(pages):
                raise InputError(
                    f"{path} has a task with a list of images, and a shape that does not say which of them it is on. "
                    "Export the project as JSON, not JSON-MIN."
                )
            if index == page:
                yield item


READERS = (
    collecting_reader(
        title="Label Studio JSON", precedence=70, suffixes=(".json", ""), claims=claims, collect=collect
    ),
)
