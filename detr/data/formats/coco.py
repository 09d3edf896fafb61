"""COCO JSON: the 2017 layout, Objects365, LVIS, and what Roboflow, CVAT and Label Studio export."""

import json
import re
import struct
from array import array
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from detr.data.formats.draft import Draft
from detr.data.formats.finder import ImageFinder
from detr.data.formats.foreign import refuse_foreign
from detr.data.formats.layout import Listing, child, split_of, suffix_of, with_sister_files
from detr.data.formats.reader import DatasetRequest, Reader, SplitRequest
from detr.data.formats.shapes import (
    NO_BOX,
    Box,
    around_points,
    around_segmentation,
    outline_of_segmentation,
    rotated,
    turned,
)
from detr.data.formats.text import MAX_JSON_BYTES, class_name, is_set, number, peek, read_text
from detr.data.headers import read_header
from detr.errors import InputError
from detr.io.text import invalid_json
from detr.media.images import UnreadableImage
from detr.tasks.interface import numbers_in
from detr.tasks.keypoints import Keypoints
from detr.tasks.keypoints.skeleton import Skeleton
from detr.tasks.keypoints.stated import StatedPoses
from detr.tasks.masks import Masks
from detr.tasks.masks.stated import StatedOutlines
from detr.tasks.rotated import Rotated

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
_SECTION = re.compile(rb'"(images|annotations)"\s*:\s*\[')
_USUAL_NAME = re.compile(r"(instances_(train|val|test)\d*|_annotations\.coco)\.json")  # read even if empty
_OUTLINE = re.compile(r'"segmentation":\s*\[\s*\[[^\]]*+\](?:\s*,\s*\[[^\]]*+\])*+\s*\]')
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.0+)?")
_ROW = struct.Struct("7d").pack
_TASK_RESULT = re.compile(rb'"result"\s*:\s*\[')  # Label Studio's tasks have "annotations" too


def find(root: Path, listing: Listing) -> list[Path]:
    """The COCO files in and a little below `root`."""
    found = [
        folder / name
        for folder, names in listing
        if len(folder.relative_to(root).parts) <= 3
        for name in names
        if suffix_of(name) == ".json" and (_USUAL_NAME.match(name) or _looks_like_coco(folder / name))
    ]
    found = [path for path in found if not path.name.startswith(_OTHER_TASKS)] or found
    return with_sister_files(found, listing)


def read_dataset(files: list[Path], request: DatasetRequest) -> list[Draft]:
    root = request.root
    if any(isinstance(task, Keypoints) and task.is_asked for task in request.tasks):
        files = [each if (each := _beside(path, "person_keypoints")).is_file() else path for path in files]
    by_split: dict[str, list[Path]] = {}
    for path in files:
        by_split.setdefault(split_of(path, root) or "", []).append(path)
    unnamed = by_split.pop("", [])
    if unnamed and "train" not in by_split and "trainval" not in by_split:
        by_split["train"], unnamed = unnamed, []
    for path in list(unnamed):  # a split of any other name is known by its folder of images
        name = path.stem.removeprefix("instances_")
        if name not in (path.stem, "default") and child(root, name):
            by_split[name] = [unnamed.pop(unnamed.index(path))]
    drafts = []
    for split, paths in by_split.items():
        if split in request.skip:
            continue
        paths = [path for path in paths if "minival" not in path.name] or paths  # it is a part of val
        if len(paths) > 1 and split in ("train", "val"):
            raise InputError(
                f"Both {paths[0]} and {paths[1]} may hold the {split} split. Name one file in place of "
                "the folder, or both as [a,b] to join them; or set data.train_annotations and data.val_annotations."
            )
        for path in paths:
            name = split if len(paths) == 1 else "-".join(path.relative_to(root).with_suffix("").parts)
            drafts.append(
                read(SplitRequest(path, name, root, request.image_folders.get(name), request.tasks))
            )
    for path in unnamed if drafts else ():
        drafts[0].note("unused_labels", path, "its name says no split; data.val_annotations can name it")
    return drafts


def _beside(path: Path, task: str) -> Path:
    return path.with_name(re.sub("^instances", task, path.name))


def read(request: SplitRequest) -> Draft:
    path, split, root, images = request.labels, request.split, request.root, request.images
    tag = re.sub(r"^(instances|image_info|person_keypoints)_|-dev", "", path.stem)
    likely = [root / tag, root / "images" / tag, path.parent, path.parent / "images", root / "images", root]
    draft = Draft(
        split, ImageFinder(images or root, [images] if images else likely, split), unnamed_numbers=True
    )
    document, annotations = _parse(
        path,
        reads_outlines=any(
            isinstance(task, Masks) or (isinstance(task, Rotated) and task.is_asked) for task in request.tasks
        ),
    )
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        refuse_foreign(path)
        raise InputError(
            f'{path} is not a COCO annotation file: it has no list of "images". Export the labels as COCO, '
            "YOLO or Pascal VOC."
        )
    places = _read_images(draft, path, _entries(document, "images", path))
    categories = _entries(document, "categories", path)
    listed = document.get("annotations") or []
    if not isinstance(listed, list) or any(entry is not _Annotations for entry in listed):
        raise InputError(f'{path}: "annotations" must be a list of entries, each with an "image_id".')
    if len(listed) != len(annotations.areas):
        raise InputError(f'{path} has entries with an "image_id" outside "annotations". Remove them.')
    labels = _read_classes(draft, path, categories, set(map(_key, annotations.categories)))
    if isinstance(info := document.get("info"), dict) and info.get("contributor") == "Label Studio":
        _as_label_studio_means(draft, annotations, places)
    annotations.poses.skeletons |= {_key(each["id"]): _skeleton(each) for each in categories}
    annotations.move_to(draft, path, places, labels)
    if any("neg_category_ids" in image for image in document["images"]):
        draft.exhaustive = _exhaustive_labels(draft, document["images"], places, labels)
    return draft


class _Annotations:
    """Takes each annotation from the parser as it is read, so that none stays a Python object."""

    def __init__(self, reads_outlines: bool = False) -> None:
        self.outlines, self._reads_outlines = StatedOutlines(), reads_outlines
        self.rotated, self.poses = StatedOutlines(), StatedPoses()
        self.images: dict[Any, int] = {}  # each id in use, as it is written, and its place in this dict
        self.categories: dict[Any, int] = {}
        self.boxes, self.areas = array("d"), array("d")
        self.segmented = array("b")
        self.needs_outlines = False

    def take(self, entry: dict[str, Any]) -> Any:
        if "image_id" not in entry or "file_name" in entry:
            return entry
        images, categories, crowd = self.images, self.categories, entry.get("iscrowd")
        image = images.setdefault(entry["image_id"], len(images))
        category = categories.setdefault(entry.get("category_id"), len(categories))
        try:
            box = entry["bbox"]
            if "attributes" in entry or not (box[2] or box[3]):
                raise TypeError("it takes the slower way")
            row = _ROW(image, category, *box, is_set(crowd) if crowd else 0)
        except (LookupError, TypeError, struct.error):
            box = _unusual_box(entry)
            self.needs_outlines |= entry.get("segmentation") is True and not (box[2] > 0 or box[3] > 0)
            row = _ROW(image, category, *box, is_set(crowd) and not _is_cvat_mask(entry))
        self.boxes.frombytes(row)
        segmentation = entry.get("segmentation")
        self.segmented.append(bool(segmentation) and segmentation != [[]])
        if self._reads_outlines and self.segmented[-1]:
            self.outlines.add(len(self.areas), outline_of_segmentation(segmentation), _canvas(segmentation))
        if ("attributes" in entry or "rotated" in entry) and (corners := _rotated(entry)) is not None:
            self.rotated.add(len(self.areas), corners)
        if entry.get("keypoints"):
            self.poses.add(len(self.areas), (_key(entry.get("category_id")), entry["keypoints"]))
        area = entry.get("area")
        self.areas.append(area if type(area) is float else number(area))
        return _Annotations

    def move_to(self, draft: Draft, path: Path, places: dict[Any, int], labels: dict[Any, int]) -> None:
        rows = np.frombuffer(self.boxes).reshape(-1, 7)
        kept = np.ones(len(rows), bool)
        for column, used, known, kind, field in (
            (0, list(self.images), places, "orphan_box", "image_id"),
            (1, list(self.categories), labels, "unknown_class", "category_id"),
        ):
            written = rows[:, column].astype(np.int64)
            rows[:, column] = np.array([known.get(_key(key), -1) for key in used], float)[written]
            for row in np.flatnonzero(kept & (rows[:, column] < 0)):
                draft.note(kind, path, f"annotation {row + 1} has the {field} {used[written[row]]!r}")
                if column:  # a class that is not listed is none of those that are
                    draft.lose(int(rows[row, 0]), None if used[written[row]] is None else "")
            kept &= rows[:, column] >= 0
        stated: dict[str, Any] = {"masks": self.outlines, "rotated": self.rotated, "keypoints": self.poses}
        draft.boxes, draft.areas = self.boxes, self.areas
        draft.by_task |= {task: shapes.only(kept) for task, shapes in stated.items()}
        if not kept.all():
            draft.boxes = array("d", rows[kept].tobytes())
            draft.areas = array("d", np.frombuffer(self.areas)[kept].tobytes())


def _is_cvat_mask(entry: dict[str, Any]) -> bool:
    """CVAT sets iscrowd on whatever it writes as RLE. It is known by the attribute that it gives every shape."""
    attributes = entry.get("attributes")
    return (
        isinstance(entry.get("segmentation"), dict)
        and isinstance(attributes, dict)
        and "occluded" in attributes
        and not any(is_set(attributes.get(key)) for key in ("is_crowd", "iscrowd"))
    )


def _canvas(segmentation: Any) -> tuple[float, float]:
    match segmentation:
        case {"size": [height, width]}:
            return number(height), number(width)
    return 0, 0


def _as_label_studio_means(draft: Draft, annotations: _Annotations, places: dict[Any, int]) -> None:
    """It lists an image once for each annotation, the newest first.

    It also declares a phone photo's size as stored, and scales polygons by that, though it shows the photo upright.
    """
    sizes = np.frombuffer(draft.sizes).reshape(-1, 2)
    scales = np.ones((len(sizes) + 1, 2))  # the last is for unlisted images
    first: dict[tuple[str, ...], int] = {}
    for image, names in enumerate(draft.files):
        if first.setdefault(names, image) != image:
            draft.left_out.add(image)
            draft.note("several_annotations", draft.sources[image], f"an older annotation, on {names[0]}")
        with suppress(UnreadableImage, ValueError):  # it is reported with the other images
            (file,) = draft.finder.find(names[0])
            height, width, sideways, _ = read_header(file)
            if sideways and sizes[image].tolist() == [height, width]:
                sizes[image], scales[image] = (width, height), (height / width, width / height)
    rows = np.frombuffer(annotations.boxes).reshape(-1, 7)
    images = np.array([places.get(_key(key), -1) for key in annotations.images], int)[rows[:, 0].astype(int)]
    scales = np.where(np.frombuffer(annotations.segmented, bool)[:, None], scales[images], 1)
    rows[:, 2:6] *= np.tile(scales, 2)
    annotations.outlines.scale(scales)


def _unusual_box(entry: dict[str, Any]) -> Box:
    """A box that is written as text or is turned; or the one around another shape, if there is none."""
    box = _written_box(entry)
    if not entry.get("bbox") or box[2:] == (0, 0):
        if entry.get("segmentation"):
            return around_segmentation(entry["segmentation"])
        if entry.get("keypoints"):
            return around_points(entry["keypoints"])
    return turned(box, _cvat_rotation(entry))


def _written_box(entry: dict[str, Any]) -> Box:
    written = entry.get("bbox")
    if isinstance(written, str):
        written = written.strip("[]() ").replace(",", " ").split()
    return tuple(map(number, written)) if isinstance(written, list) and len(written) == 4 else NO_BOX


def _cvat_rotation(entry: dict[str, Any]) -> float:
    attributes = entry.get("attributes")
    return number(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0


def _rotated(entry: dict[str, Any]) -> np.ndarray | None:
    """Ours, or CVAT's."""
    if isinstance(own := entry.get("rotated"), list):
        x, y, width, height, degrees = map(number, own if len(own) == 5 else [None] * 5)
        return rotated((x - width / 2, y - height / 2, width, height), degrees)
    return rotated(_written_box(entry), degrees) if (degrees := _cvat_rotation(entry)) else None


def _skeleton(category: dict[str, Any]) -> Skeleton:
    """COCO's links count from 1, and those of some tools from 0."""
    names, links = category.get("keypoints"), numbers_in(category.get("skeleton") or [])
    links = None if links is None else links - links.all()
    return Skeleton.of(
        names if isinstance(names, list) else (), links, category.get("flip_idx"), category.get("sigmas")
    )


def _exhaustive_labels(
    draft: Draft, images: list[dict[str, Any]], places: dict[Any, int], labels: dict[Any, int]
) -> list[list[int]]:
    """LVIS lists the classes that an image was found not to have, and those of which it has more than are boxed."""
    present: list[set[int]] = [set() for _ in draft.ids]
    for place, label in np.frombuffer(draft.boxes).reshape(-1, 7)[:, :2].astype(int).tolist():
        present[place].add(label)
    for image in images:
        absent, incomplete = (
            {labels[key] for key in map(_key, image.get(field) or ()) if key in labels}
            for field in ("neg_category_ids", "not_exhaustive_category_ids")
        )
        place = places[_key(image["id"])]
        present[place] = (present[place] | absent) - incomplete
    return list(map(sorted, present))


def _parse(path: Path, reads_outlines: bool) -> tuple[Any, _Annotations]:
    text = read_text(path, MAX_JSON_BYTES)
    # Outlines are three quarters of COCO's own files. Unless wanted, they are only parsed if some box needs its own.
    if not reads_outlines:
        with suppress(ValueError, TypeError, RecursionError):
            annotations = _Annotations()
            document = json.loads(
                _OUTLINE.sub('"segmentation":true', text), object_hook=annotations.take, strict=False
            )
            if not annotations.needs_outlines:
                return document, annotations
    try:
        annotations = _Annotations(reads_outlines)
        return json.loads(text, object_hook=annotations.take, strict=False), annotations
    except json.JSONDecodeError as error:
        raise invalid_json(path, error) from None
    except RecursionError:
        raise InputError(f"{path} is nested hundreds of levels deep, as no COCO file is.") from None
    except (TypeError, ValueError):
        raise InputError(
            f"{path} has an id that is a list or a map, or a number of thousands of digits."
        ) from None


def _entries(document: dict[str, Any], section: str, path: Path) -> list[dict[str, Any]]:
    entries = document.get(section) or []
    if not isinstance(entries, list):
        raise InputError(f'{path}: "{section}" must be a list.')
    for place, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or not isinstance(entry.get("id"), int | float | str):
            raise InputError(f'{path}: entry {place} of "{section}" has no "id". Give it one.')
    return entries


def _key(value: Any) -> Any:
    """An id in the form under which 7, 7.0 and "7" are one."""
    if isinstance(value, str):
        value = value.strip()
        return int(whole[1]) if (whole := _WHOLE_NUMBER.fullmatch(value)) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _read_images(draft: Draft, path: Path, images: list[dict[str, Any]]) -> dict[Any, int]:
    places: dict[Any, int] = {}
    source = str(path)
    for image in images:
        key = _key(image["id"])
        # LVIS has only addresses, whose last folder matters: some of its validation images are in train2017.
        address = "/".join(str(image.get("coco_url") or "").split("/")[-2:])
        name = str(image.get("file_name") or address or image.get("path") or key)
        if key not in places:
            own_id = key if isinstance(image["id"], float) and isinstance(key, int) else image["id"]
            size = number(image.get("height")), number(image.get("width"))
            places[key] = draft.add_image((name,), source, own_id, *size)
        elif draft.files[places[key]] != (name,):
            raise InputError(
                f"{path} gives the id {key!r} to both {draft.files[places[key]][0]} and {name}, so their "
                "boxes cannot be told apart. Give each image its own id."
            )
    return places


def _read_classes(
    draft: Draft, path: Path, categories: list[dict[str, Any]], used: set[Any]
) -> dict[Any, int]:
    if not categories:
        categories = [{"id": key} for key in sorted(used - {None}, key=str)]
    parents = {str(category.get("supercategory")) for category in categories}
    labels: dict[Any, int] = {}
    for category in categories:
        key = _key(category["id"])
        name = "" if category.get("name") is None else class_name(str(category["name"]))
        if category.get("supercategory") == "none" and name in parents and key not in used:
            continue  # Roboflow lists the project itself as a category
        if not name:
            name = str(key)
            draft.note("unnamed_class", path, f"category {name}")
        if key not in labels:
            labels[key] = len(draft.classes)
            draft.classes.append((name, key if isinstance(key, int) else None))
        elif (other := draft.classes[labels[key]][0]) != name:
            raise InputError(f"{path} gives the category id {key!r} to both {other} and {name}. Change one.")
    return labels


def _looks_like_coco(path: Path) -> bool:
    """By its two ends, since the file may be gigabytes long."""
    start = peek(path, 2**20)
    if start.lstrip().startswith(b"[") or (_TASK_RESULT.search(start) and b'"images"' not in start):
        return False
    return bool(_SECTION.search(start) or _SECTION.search(peek(path, -(2**20))))


READERS = (
    Reader(
        title="COCO JSON",
        find=find,
        read_dataset=read_dataset,
        precedence=20,
        split_suffixes=(".json",),
        read_split=lambda _, request: read(request),
    ),
)
