"""YOLO: a text file for each image, as Ultralytics, Darknet, Roboflow, CVAT and Label Studio lay them out."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from detr.data.formats import yolo_config
from detr.data.formats.draft import Draft
from detr.data.formats.finder import ImageFinder
from detr.data.formats.layout import (
    Listing,
    child,
    images_in,
    is_remote,
    label_files,
    split_named_in,
    split_of,
    stem_of,
    suffix_of,
    usual_name,
    walk,
)
from detr.data.formats.reader import Reader, SplitRequest
from detr.data.formats.text import peek, read_lines
from detr.errors import InputError

_ROW = re.compile(rb"^[ \t]*\d+(\.0*)?([ \t,;]+[-+]?[.\d][-+.\deE]*){4}", re.MULTILINE)
_MAX_FRACTION = 2.0  # a coordinate beyond this is a pixel, not a box that juts out


def find(listing: Listing) -> bool:
    """Whether any of these are YOLO label files."""
    return any(
        _is_labels(folder / name)
        for folder, names in listing
        for name in [name for name in names if suffix_of(name) == ".txt"][:1000]
    )


def read_described(path: Path, folders: Mapping[str, Path]) -> list[Draft]:
    """The dataset of a data.yaml. `folders` replace the places that it gives for a split's images."""
    values, root = yolo_config.read_yaml(path), path.absolute().parent
    names, keypoints = yolo_config.names_in_yaml(values, path), "kpt_shape" in values
    places = {
        usual_name(key): value for key, value in values.items() if split_named_in([key]) == usual_name(key)
    }
    if not places and not folders:
        return read_folder(root, {}, names)
    drafts, lost = [], []
    for split, written in {**places, **folders}.items():
        entries = written if isinstance(written, list) else [written]
        if not all(isinstance(entry, str | Path) for entry in [*entries, values.get("path", "")]):
            raise InputError(f"{path}: path and {split} must name folders or lists of images.")
        found = [_locate(entry, root, values.get("path", "")) for entry in entries]
        if None in found:
            absent = entries[found.index(None)]
            if split == "train" or any(found):
                raise InputError(f"{path} puts {split} at {absent}, which is not there. Correct that line.")
            lost.append(f"{split} is at {absent}")  # Roboflow lists all three, whether it made them or not
            continue
        images = [image for place in found if place for image in _images_at(place)]
        drafts.append(read(images, split, root, names, keypoints=keypoints, listing=path))
    if not drafts:
        raise InputError(f"{path} names no folder that is there. Correct its train and val lines.")
    for detail in lost:
        drafts[0].note("missing_split", path, detail)
    return drafts


def read_folder(root: Path, folders: Mapping[str, Path], names: dict[int, str] | None = None) -> list[Draft]:
    """A dataset without a data.yaml: split by Darknet's lists of images, or else by folders."""
    root = root.absolute()
    by_split: dict[str, list[str]] = {}
    for folder, files in walk(root, depth=1):
        for file in files:
            split = usual_name(file[:-4])
            if (
                suffix_of(file) == ".txt"
                and split_named_in([file]) == split
                and not _is_labels(folder / file)
            ):
                by_split.setdefault(split, []).extend(_images_at(folder / file))
    strays: list[Path] = []
    if not by_split:
        labels = _LabelFiles({})
        for folder, _ in walk(root):
            images = list(images_in(folder, depth=0))
            if any(map(labels.take, images)):
                by_split.setdefault(split_of(folder, root) or "train", []).extend(map(str, images))
            else:  # such as a run's pictures, which must not pass for images without objects
                strays += images
    by_split |= {split: _images_at(folder) for split, folder in folders.items()}
    if not by_split:
        raise InputError(f"{root} has YOLO labels but not their images. Name the folder that holds both.")
    names = names or yolo_config.find_names(root)
    drafts = [read(files, split, root, names) for split, files in by_split.items()]
    for image in strays:
        drafts[0].note("unlisted_image", image, "no image of its folder has a label file")
    return drafts


def read_split_folder(request: SplitRequest) -> Draft | None:
    labels, split, images = request.labels, request.split, request.images
    if not find(label_files(labels)):
        return None
    if images is None:
        raise InputError(
            f"{labels} holds YOLO labels. Set data.{split}_images to the folder of their images."
        )
    files = [str(image) for image in images_in(images)]
    return read(files, split, images, yolo_config.find_names(labels, request.root), {images: labels})


def read(
    images: list[str],
    split: str,
    root: Path,
    names: dict[int, str],
    labels: Mapping[Path, Path] | None = None,
    *,
    keypoints: bool = False,
    listing: Path | None = None,
) -> Draft:
    """`labels` maps a folder of images to that of their labels, where that is not one of the usual places."""
    draft = Draft(split, ImageFinder(root, [root], split), relative=True)
    files = _LabelFiles(labels or {})
    rows = {key: label for label, key in enumerate(names)}
    images = list(dict.fromkeys(images))
    unique = len(set(map(stem_of, images))) == len(images)
    for name in images:
        found = [exact] if (exact := draft.finder.exact(name)) else draft.finder.search(name)
        image = Path(found[0] if len(found) == 1 else name)
        image_id = stem_of(str(image)) if unique else name.removeprefix(f"{root}{os.sep}").replace("\\", "/")
        path = files.take(image) if len(found) == 1 else None
        index = draft.add_image((str(image),), str(path or listing or root), image_id, 0, 0)
        if path is None and len(found) == 1:
            draft.note("unlabelled_image", image, "no label file")
        for place, line in read_lines(path) if path else ():
            key, box = _row(line, f"{path}, line {place}", names, keypoints)
            draft.add_box(index, rows.setdefault(key, len(rows)), box)
    for path in files.left_over():
        draft.note("orphan_labels", path, "no image of that name")
    draft.classes = [(names.get(key) or str(key), key) for key in rows]
    for key in rows:
        if not names.get(key):
            draft.note("unnamed_class", listing or root, f"class {key} is in no data.yaml or classes.txt")
    return draft


def _row(line: str, where: str, names: dict[int, str], keypoints: bool) -> tuple[int, tuple[float, ...]]:
    """The class, and the box as x, y, width, height."""
    line = line.partition("#")[0]
    fields = line.replace(";", " ").split()
    if len(fields) < 5:
        fields = line.replace(",", " ").split()
    try:
        key, *values = (float(field.strip(",").replace(",", ".")) for field in fields)
    except ValueError:
        key, values = math.nan, []
    if keypoints or len(values) == 5:  # a fifth number is a confidence or a track
        values = values[:4]
    if not key.is_integer() or len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{where}: {line[:80]!r} is no YOLO row. Write the class's number, then centre x, centre y, "
            "width and height, or the points of a polygon."
        )
    if key < 0 or (names and key not in names):
        known = f"the names go from {min(names)} to {max(names)}" if names else "classes count from 0"
        raise InputError(f"{where}: there is no class {key:g}; {known}. Correct the row or the names.")
    if any(_MAX_FRACTION < abs(value) < math.inf for value in values):
        raise InputError(
            f"{where}: {line[:80]!r} looks like pixels. YOLO's coordinates are fractions of the image: "
            "divide them by its width and height."
        )
    if len(values) == 4:
        x, y, width, height = values
        return int(key), (x - width / 2, y - height / 2, width, height)
    xs, ys = values[::2], values[1::2]
    spoilt = 0 * sum(values)  # NaN if any point is, which min and max would hide
    return int(key), (min(xs) + spoilt, min(ys), max(xs) - min(xs), max(ys) - min(ys))


class _LabelFiles:
    """Pairs images with their label files, listing each folder once."""

    def __init__(self, given: Mapping[Path, Path]) -> None:
        self._given = given
        self._folders: dict[Path, dict[str, Path]] = {}
        self._taken: set[Path] = set()

    def take(self, image: Path) -> Path | None:
        if image.parent not in self._folders:
            self._folders[image.parent] = next(filter(None, map(self._list, self._places(image.parent))), {})
        files, stem = self._folders[image.parent], stem_of(image.name)
        path = files.get(stem) or files.get(stem.casefold()) or files.get(image.name)
        if path:
            self._taken.add(path)
        return path

    def left_over(self) -> list[Path]:
        """Label files whose image is not there. One that only another split lists is not among them."""
        left = set()
        for folder, files in self._folders.items():
            if spare := set(files.values()) - self._taken:
                stems = {stem_of(image.name).casefold() for image in images_in(folder, depth=0)}
                left |= {path for path in spare if path.stem.casefold() not in stems and _is_labels(path)}
        return sorted(left)

    def _places(self, folder: Path) -> list[Path | None]:
        for images, given in self._given.items():
            if folder.is_relative_to(images):
                return [given / folder.relative_to(images)]
        for above in (folder, *folder.parents):
            if above.name.lower() in ("images", "jpegimages", "image", "imgs"):
                if labels := child(above.parent, "labels", "label", "annotations"):
                    return [labels / folder.relative_to(above), folder]
                break
        return [folder, child(folder, "labels"), child(folder.parent, "labels")]

    @staticmethod
    def _list(folder: Path | None) -> dict[str, Path]:
        if folder is None:
            return {}
        names = [name for _, names in walk(folder, depth=0) for name in names if suffix_of(name) == ".txt"]
        files = {name[:-4]: folder / name for name in names if name.lower() not in yolo_config.NAME_FILES}
        return {stem.casefold(): path for stem, path in files.items()} | files


def _is_labels(path: Path) -> bool:
    return bool(_ROW.search(peek(path, 1024)))


def _locate(written: str | Path, root: Path, base: str) -> Path | None:
    """A place named in data.yaml, which may have been written on another machine."""
    if isinstance(written, Path):
        return written
    written, base = written.strip().replace("\\", "/"), base.strip().replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    tails = [parts[start:] for start in range(len(parts))]
    # Dropping the split's own word would lead to another split's images.
    moved = [root.joinpath(*tail) for tail in tails if split_named_in(tail) or not split_named_in(parts[-3:])]
    stated = [root / os.path.expanduser(base) / os.path.expanduser(written), root / written]  # noqa: PTH111
    # Roboflow writes ../train/images for a folder that is beside the file.
    places = [*moved[:1], *stated, *moved] if written.startswith("../") and not base else [*stated, *moved]
    return next((place for place in places if not is_remote(str(place), root) and Path(place).exists()), None)


def _images_at(place: Path) -> list[str]:
    """The images in a folder, or the lines of a list of them."""
    if place.is_dir():
        return [str(image) for image in images_in(place.absolute())]
    lines = [line.replace("\\", "/") for _, line in read_lines(place)]
    return [str(place.absolute().parent / line) if line.startswith("./") else line for line in lines]


# A data.yaml outranks every other format. Bare text files come last.
READERS = (
    Reader(
        title="YOLO",
        find=yolo_config.find_yaml,
        read_dataset=lambda path, request: read_described(path, request.image_folders),
        precedence=10,
        dataset_suffixes=(".yaml", ".yml"),
    ),
    Reader(
        title="YOLO",
        find=lambda root, listing: find(listing),
        read_dataset=lambda _, request: read_folder(request.root, request.image_folders),
        precedence=40,
        read_split_folder=read_split_folder,
    ),
)
