"""Pascal VOC: an XML file for each image, split by lists in ImageSets or by folders."""

import math
import re
from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from detr.data.formats.draft import Draft
from detr.data.formats.finder import ImageFinder
from detr.data.formats.layout import (
    Listing,
    child,
    images_in,
    label_files,
    split_of,
    stem_of,
    suffix_of,
    usual_name,
)
from detr.data.formats.reader import DatasetRequest, Reader, SplitRequest
from detr.data.formats.shapes import Box, around, between, rotated, turned
from detr.data.formats.text import class_name, coordinate, is_set, number, peek, read_lines
from detr.data.formats.xml_text import elements, text_of
from detr.data.problems import Problem
from detr.errors import InputError
from detr.tasks.masks.polygons import outline_of

MAX_XML_BYTES = 8 * 2**20  # about 25,000 objects on one image. Parsing can take 50 times a file's size.
_POINT = re.compile(r"[xy]\d*")
_ROOT = re.compile(rb"<(\w+:)?annotation[\s>/]", re.IGNORECASE)


def find(listing: Listing) -> list[Path]:
    """The XML files of every folder that holds VOC labels."""
    found = []
    for folder, names in listing:
        files = [folder / name for name in names if suffix_of(name) == ".xml"]
        if any(_ROOT.search(peek(path, 2**14)) for path in files[:20]):
            found += files
    return found


def read_dataset(files: list[Path], request: DatasetRequest) -> list[Draft]:
    root, folders = request.root, request.image_folders
    by_split: dict[str, list[Path]] = {}
    absent: list[Problem] = []
    for home, labels in _by_home(root, files).items():
        lists = _split_lists(home, absent)
        unlisted = set(labels)
        if not lists:
            absent += _images_without_labels(labels, root)
        for split, listing in lists.items():
            found = _listed_files(listing, labels, split, absent)
            by_split.setdefault(split, []).extend(found)
            unlisted -= set(found)
        for path in sorted(unlisted):
            if lists.keys() & {"train", "trainval"}:
                absent.append(Problem("unused_labels", "train", str(path), "in no list of a split"))
            else:
                by_split.setdefault(split_of(path.parent, root) or "train", []).append(path)
    drafts = [read(paths, split, root, folders.get(split)) for split, paths in by_split.items()]
    drafts[0].problems += absent
    return drafts


def read_split(files: list[Path], request: SplitRequest) -> Draft:
    """From XML files, or from a list of names such as ImageSets/Main/val.txt."""
    absent: list[Problem] = []
    if suffix_of(files[0].name) == ".txt":
        files = _listed_files(files[0], find(label_files(request.root)), request.split, absent)
    draft = read(files, request.split, request.root, request.images)
    draft.problems += absent
    return draft


def read(files: list[Path], split: str, root: Path, images: Path | None) -> Draft:
    base = (images or root).absolute()
    draft = Draft(split, ImageFinder(base, [base], split))
    labels: dict[str, int] = {}
    neighbours: dict[Path, dict[str, str]] = {}
    unique = len({path.stem for path in files}) == len(files)
    for path in files:
        if path.is_file() and path.stat().st_size > MAX_XML_BYTES and not _ROOT.search(peek(path, 2**14)):
            continue  # another tool's file for the whole dataset
        *_, annotation = elements(path, MAX_XML_BYTES)
        if annotation.tag != "annotation":
            continue
        if path.parent not in neighbours:
            neighbours[path.parent] = _images_for(path.parent, images)
        # Tools pair the two files by name. <filename> goes stale when they are renamed.
        paired, written = neighbours[path.parent].get(path.stem), text_of(annotation, "filename")
        names = (paired,) if paired else (f"{path.parent.name}/{path.stem}", *([written] if written else []))
        key = path.stem if unique or not path.is_relative_to(root) else path.relative_to(root).as_posix()[:-4]
        size = (number(text_of(annotation, f"size/{side}")) for side in ("height", "width"))
        image = draft.add_image(names, str(path), key, *size)
        for item in annotation.iter("object"):
            if is_set(text_of(item, "deleted")):  # LabelMe's XML keeps them
                continue
            if name := class_name(text_of(item, "name")):
                label = labels.setdefault(name, len(labels))
                polygons = item.findall("polygon")
                outline = outline_of(map(_points, polygons)) if polygons else None
                (box, corners), difficult = _boxes(item, path), is_set(text_of(item, "difficult"))
                draft.add_box(image, label, box, difficult, masks=outline, rotated=corners)
            elif len(item):
                draft.note("unknown_class", path, "an <object> has no <name>")
                draft.lose(image, None)
        if annotation.find(".//object") is None and is_set(text_of(annotation, "segmented")):
            draft.note(
                "unread_shape", path, "its objects are only in a picture of masks; export them as COCO"
            )
            draft.lose(image, None)
    draft.classes = [(name, None) for name in labels]
    return draft


def _listed_files(listing: Path, files: list[Path], split: str, absent: list[Problem]) -> list[Path]:
    """The files that a split's list names. A name that has none is added to `absent`."""
    by_name: dict[str, list[Path]] = {}
    for path in files:
        for name in {path.stem, f"{path.parent.name}/{path.stem}"}:
            by_name.setdefault(name.casefold(), []).append(path)
    found = {}
    for place, line in read_lines(listing):
        # A line is a name; or a name and a flag; or, from PaddleDetection, an image and its XML file.
        for name in (line, line.split()[0]):
            stem = stem_of(name).removesuffix(".xml").casefold()
            folder = Path(name.replace("\\", "/")).parent.name.casefold()
            if paths := by_name.get(name.casefold()) or by_name.get(f"{folder}/{stem}") or by_name.get(stem):
                if len(paths) > 1:
                    raise InputError(
                        f"{listing}, line {place}: {name} may be {paths[0]} or {paths[1]}. Rename one."
                    )
                found[paths[0]] = True
                break
        else:
            absent.append(Problem("unlisted_image", split, str(listing), f"{line} has no XML file"))
    return list(found)


def _by_home(root: Path, files: list[Path]) -> dict[Path, list[Path]]:
    """The files under the folder that holds their Annotations folder, such as VOC2007."""
    homes: dict[Path, list[Path]] = {}
    for folder, own in groupby(files, lambda path: path.parent):
        named = (up for up in (folder, *folder.parents) if up.name.lower() == "annotations")
        homes.setdefault(next((up.parent for up in named if root in up.parents), root), []).extend(own)
    return homes


def _split_lists(home: Path, absent: list[Problem]) -> dict[str, Path]:
    sets = child(home, "ImageSets")
    folder = (child(sets, "Main") or sets) if sets else home
    lists = {usual_name(path.stem): path for path in sorted(folder.glob("*.txt")) if path.stat().st_size}
    for path in folder.glob("*.txt"):
        if usual_name(path.stem) == "val" and "val" not in lists:
            absent.append(Problem("empty_split", "train", str(path), "it lists no image"))
    usual: dict[str, Path] = {
        split: lists[split] for split in ("train", "val", "test", "trainval") if split in lists
    }
    if sets and "train" not in usual and "trainval" not in usual and "default" in lists:
        usual["train"] = lists["default"]  # CVAT's name for a task without a subset
    return usual


def _images_for(folder: Path, images: Path | None) -> dict[str, str]:
    """By stem, the images in the first of the usual places that has any. A stem of two images is left out."""
    for place in [images] if images else [child(folder.absolute().parent, "JPEGImages", "images"), folder]:
        found: dict[str, list[str]] = {}
        for image in images_in(place.absolute(), depth=0) if place else ():
            found.setdefault(image.stem, []).append(str(image))
        if found:
            return {stem: files[0] for stem, files in found.items() if len(files) == 1}
    return {}


def _images_without_labels(files: list[Path], root: Path) -> list[Problem]:
    """They may be empty, or not labelled yet. The format cannot tell, so they are not trained on."""
    stems = {path.stem for path in files}
    images: dict[str, str] = {}
    for folder in sorted({path.parent for path in files}):
        beside = _images_for(folder, None)
        if not stems.isdisjoint(beside):  # else the files pair by <filename>
            images |= {
                file: split_of(folder, root) or "train" for stem, file in beside.items() if stem not in stems
            }
    return [Problem("unlisted_image", split, file, "no XML file") for file, split in images.items()]


def _boxes(item: ElementTree.Element, path: Path) -> tuple[Box, np.ndarray | None]:
    """The upright one, and any rotated one."""

    def numbers(parent: ElementTree.Element, *tags: str) -> list[float]:
        return [coordinate(text_of(parent, tag), path) for tag in tags]

    if (element := item.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, angle = numbers(element, "cx", "cy", "w", "h", "angle")
        level, degrees = (x - width / 2, y - height / 2, width, height), math.degrees(angle)
        return turned(level, degrees), rotated(level, degrees)
    if (element := item.find("bndbox")) is not None:
        turns = [each for each in item.iterfind("attributes/*") if text_of(each, "name") == "rotation"]
        degrees = numbers(turns[0], "value")[0] if turns else 0  # CVAT's
        box = between(*numbers(element, "xmin", "ymin", "xmax", "ymax"))
        return turned(box, degrees), rotated(box, degrees) if degrees else None
    return around([point for polygon in item.iterfind("polygon") for point in _points(polygon)]), None


def _points(polygon: ElementTree.Element) -> list[tuple[float, float]]:
    """Roboflow's x1, y1, x2 and so on, or LabelMe's points."""
    outline = [each for each in polygon.iter() if _POINT.fullmatch(each.tag)]
    xs, ys = ([number(each.text) for each in outline if each.tag[0] == axis] for axis in "xy")
    return list(zip(xs, ys, strict=False))


READERS = (
    Reader(
        title="Pascal VOC",
        find=lambda root, listing: find(listing),
        read_dataset=read_dataset,
        precedence=30,
        split_suffixes=(".xml", ".txt"),
        split_folders=True,
        read_split=read_split,
    ),
)
