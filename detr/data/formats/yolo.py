"""YOLO: a text file for each image, as Ultralytics, Darknet, Roboflow, CVAT and Label Studio lay them out."""

import os
from collections.abc import Mapping
from pathlib import Path

from detr.data.formats import dota, ndjson, yolo_config
from detr.data.formats.draft import Draft
from detr.data.formats.finder import ImageFinder, folded
from detr.data.formats.layout import (
    Listing,
    images_in,
    is_remote,
    label_files,
    split_named_in,
    split_of,
    stem_of,
    suffix_of,
    usual_name,
)
from detr.data.formats.reader import Reader, SplitRequest
from detr.data.formats.text import read_lines
from detr.data.formats.yolo_config import Description, has_rows
from detr.data.formats.yolo_pairing import LabelFiles
from detr.data.formats.yolo_rows import form_of, keypoints_in, parse_row
from detr.errors import InputError
from detr.media.folders import walk
from detr.tasks.masks.polygons import outline_of

_DEEPEST_STRAY = 3  # folders down, at which labels are still looked for that are in none of the usual places


def find(listing: Listing) -> bool:
    """Whether any of these are YOLO label files."""
    return any(
        has_rows(folder / name)
        for folder, names in listing
        for name in [name for name in names if suffix_of(name) == ".txt"][:1000]
    )


def _find_yaml(root: Path, listing: Listing) -> Path | None:
    """Roboflow also puts one beside DOTA's files."""
    path = yolo_config.find_yaml(root, listing)
    return None if path and not find(listing) and dota.READERS[0].find(root, listing) else path


def read_described(path: Path, folders: Mapping[str, Path]) -> list[Draft]:
    """The dataset of a data.yaml. `folders` replace the places that it gives for a split's images."""
    values, root = yolo_config.read_yaml(path), path.absolute().parent
    described = yolo_config.described_by(values, path)
    places = {
        usual_name(key): value for key, value in values.items() if split_named_in([key]) == usual_name(key)
    }
    if not places and not folders:
        return read_folder(root, {}, described)
    if "train" in places:  # a split of any other name is known by its folder of images
        own = {key: value[7:] for key, value in values.items() if str(value).lower() == f"images/{key}"}
        places |= {name: values[key] for key, name in own.items() if usual_name(key) not in places}
    by_split, lost = {}, []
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
        by_split[split] = [image for place in found if place for image in _images_at(place)]
    if not by_split:
        raise InputError(f"{path} names no folder that is there. Correct its train and val lines.")
    drafts = _read_splits(by_split, root, described, listing=path)
    for detail in lost:
        drafts[0].note("missing_split", path, detail)
    # A project's folder may hold any other labels. They only matter if some are missed.
    kinds = {problem.kind for draft in drafts for problem in draft.problems}
    return _with_unused_noted(drafts, root) if kinds & {"unlabelled_image", "unlisted_image"} else drafts


def read_folder(root: Path, folders: Mapping[str, Path], described: Description | None = None) -> list[Draft]:
    """A dataset without a data.yaml: split by Darknet's lists of images, or else by folders."""
    root = root.absolute()
    by_split: dict[str, list[str]] = {}
    for folder, files in walk(root, depth=1):
        for file in files:
            split = usual_name(file[:-4])
            if suffix_of(file) == ".txt" and split_named_in([file]) == split and not has_rows(folder / file):
                by_split.setdefault(split, []).extend(_images_at(folder / file))
    strays: list[Path] = []
    if not by_split:
        by_split, strays = _labelled_folders(root, LabelFiles({}))
    if not by_split and not folders:
        by_split, strays = _labelled_folders(root, LabelFiles({}, _labels_apart(root)))
    by_split |= {split: _images_at(folder) for split, folder in folders.items()}
    if not by_split:
        raise InputError(f"{root} has YOLO labels but not their images. Name the folder that holds both.")
    drafts = _read_splits(by_split, root, described or yolo_config.describe(root))
    for image in strays:
        drafts[0].note("unlisted_image", image, "no image of its folder has a label file")
    return _with_unused_noted(drafts, root)


def _labelled_folders(root: Path, labels: LabelFiles) -> tuple[dict[str, list[str]], list[Path]]:
    """By split, the images of each folder in which some have labels; and the images of the other folders."""
    by_split: dict[str, list[str]] = {}
    strays: list[Path] = []
    for folder, _ in walk(root):
        images = list(images_in(folder, depth=0))
        if any(map(labels.take, images)):
            by_split.setdefault(split_of(folder, root) or "train", []).extend(map(str, images))
        else:  # such as a run's pictures, which must not pass for images without objects
            strays += images
    return by_split, strays


def _read_splits(
    by_split: dict[str, list[str]], root: Path, described: Description, listing: Path | None = None
) -> list[Draft]:
    """If the usual places have no label at all, those anywhere in `root` are paired with the images by name."""

    def paired(apart: Mapping[str, list[Path]]) -> list[Draft]:
        return [
            read(own, split, root, described, LabelFiles({}, apart), listing)
            for split, own in by_split.items()
        ]

    drafts = paired({})
    if any(draft.boxes for draft in drafts) or not (apart := _labels_apart(root)):
        return drafts
    return paired(apart)


def read_split_folder(request: SplitRequest) -> Draft:
    labels, split, images = request.labels, request.split, request.images
    if images is None:
        raise InputError(
            f"{labels} holds YOLO labels. Set data.{split}_images to the folder of their images."
        )
    files, described = list(map(str, images_in(images))), yolo_config.describe(labels, request.root)
    return read(files, split, images, described, LabelFiles({images: labels}), None)


def read(
    images: list[str], split: str, root: Path, described: Description, files: LabelFiles, listing: Path | None
) -> Draft:
    draft = Draft(split, ImageFinder(root, [root], split), relative=True)
    paired: dict[int, Path] = {}
    owners: dict[Path, int] = {}
    bare: dict[int, Path] = {}
    names = described.names
    rows = {key: label for label, key in enumerate(names)}
    images = list(dict.fromkeys(images))
    unique = len(set(map(stem_of, images))) == len(images)
    for name in images:
        found = draft.finder.find(name)
        image = Path(found[0] if len(found) == 1 else name)
        image_id = stem_of(str(image)) if unique else name.removeprefix(f"{root}{os.sep}").replace("\\", "/")
        path = files.take(image) if len(found) == 1 else None
        index = draft.add_image((str(image),), str(path or listing or root), image_id, 0, 0)
        if path:
            paired[index] = path
            if draft.files[other := owners.setdefault(path, index)] != draft.files[index]:
                draft.note(
                    "shared_labels", path, f"it fits both {draft.files[other][0]} and {image}; remove one"
                )
                draft.left_out |= {other, index}
        elif len(found) == 1:
            bare[index] = image
    for path in files.left_over():
        draft.note("orphan_labels", path, "no image of that name")
    orphan = next((problem.file for problem in draft.problems if problem.kind == "orphan_labels"), None)
    # YOLO gives an empty image no file. But its labels may also be under another name, or in another format.
    for index, image in bare.items():
        if unread := files.other_labels(image) or orphan:
            _leave_out(draft, index, unread)
        else:
            draft.note("unlabelled_image", image, "no label file")
    form = form_of(paired.values(), described.keypoints)
    if form.doubt:
        draft.note("guessed_columns", next(iter(paired.values())).parent, form.doubt)
    skeletons = draft.by_task["keypoints"].skeletons
    for index, path in paired.items():
        for place, line in read_lines(path):
            key, box, polygon = parse_row(line, path, place, names, form)
            outline = outline_of([polygon]) if polygon else None
            pose = None
            if (points := keypoints_in(line, form)) is not None:
                if form.keypoints and key not in skeletons:
                    skeletons[key] = described.skeleton(key, form.keypoints[0])
                is_padding = points.ndim == 2 and not points[len(skeletons[key]) :, :2].any()
                pose = key, points[: len(skeletons[key])] if is_padding else points
            draft.add_box(index, rows.setdefault(key, len(rows)), box, masks=outline, keypoints=pose)
    draft.classes = [(names.get(key) or str(key), key) for key in rows]
    for key in rows:
        if not names.get(key):
            draft.note("unnamed_class", listing or root, f"class {key} is in no data.yaml or classes.txt")
    return draft


def _labels_apart(root: Path) -> dict[str, list[Path]]:
    """By stem, the files of every folder that holds labels."""
    found: dict[str, list[Path]] = {}
    for folder, names in label_files(root, _DEEPEST_STRAY):
        if find([(folder, names)]):
            for path in set(LabelFiles.listed(folder).values()):
                found.setdefault(path.stem.casefold(), []).append(path)
    return found


def _with_unused_noted(drafts: list[Draft], root: Path) -> list[Draft]:
    """Folders of labels of which no file was paired with an image. An image that they name is no empty one."""
    files = [file for draft in drafts for file in (*draft.sources, *(each.file for each in draft.problems))]
    used = {os.path.dirname(file) for file in files if file.endswith(".txt")}  # noqa: PTH120
    unused: dict[str, Path] = {}
    for folder, names in label_files(root, _DEEPEST_STRAY):
        if str(folder) not in used and find([(folder, names)]):
            drafts[0].note("orphan_labels", folder, "no label file of this folder is paired with an image")
            unused |= LabelFiles.listed(folder)
    for draft in drafts:
        bare = {problem.file for problem in draft.problems if problem.kind == "unlabelled_image"}
        for index, (file, *_) in enumerate(draft.files):
            if file in bare and (path := unused.get(folded(stem_of(file)))):
                _leave_out(draft, index, path)
        gone = {draft.files[index][0] for index in draft.left_out}
        draft.problems = [
            each for each in draft.problems if each.kind != "unlabelled_image" or each.file not in gone
        ]
    return drafts


def _leave_out(draft: Draft, image: int, labels: object) -> None:
    detail = f"its labels may be {labels}; if it is empty, give it an empty .txt file"
    draft.note("unlisted_image", draft.files[image][0], detail)
    draft.left_out.add(image)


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
        find=_find_yaml,
        read_dataset=lambda path, request: read_described(path, request.image_folders),
        precedence=10,
        dataset_suffixes=(".yaml", ".yml"),
    ),
    Reader(
        title="YOLO",
        find=lambda root, listing: find(listing),
        read_dataset=lambda _, request: read_folder(request.root, request.image_folders),
        precedence=40,
        split_folders=True,
        read_split=lambda _, request: read_split_folder(request),
    ),
    ndjson.READER,
)
