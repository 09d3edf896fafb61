"""What the formats share whose files name their images and classes: labelme, CVAT, Label Studio, CSV, JSON Lines."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detr.data.formats.draft import Draft
from detr.data.formats.finder import ImageFinder
from detr.data.formats.layout import (
    Listing,
    images_in,
    split_named_in,
    split_of,
    stem_of,
    suffix_of,
    with_sister_files,
)
from detr.data.formats.reader import DatasetRequest, Reader, SplitRequest
from detr.data.formats.shapes import Box, around_all, union
from detr.data.formats.text import class_name, peek
from detr.data.formats.yolo_config import find_names
from detr.errors import InputError
from detr.tasks.keypoints.skeleton import Skeleton

_MOST_SUBSETS = 100
_TRIED_IN_A_FOLDER = 50


class Shape(NamedTuple):
    name: Any  # of its class
    box: Box | None  # None if it encloses nothing, or cannot be read
    kind: str  # for messages
    outline: np.ndarray | None = None
    group: Hashable = None
    crowd: bool = False
    rotated: np.ndarray | None = None
    # By name: x, y and COCO's flag. They go to the object in their group, or else are one by their own `box`.
    points: Mapping[str, Sequence[float]] | None = None


class Collector:
    """Gathers the files of one split into a draft."""

    def __init__(self, request: SplitRequest, title: str) -> None:
        split, base = request.split, request.images or request.root
        self.draft = Draft(split, ImageFinder(base, [base], split))
        self.numbered = False  # the classes' names may be numbers that stand for names
        self.names: dict[int, str] = {}  # of such numbers, if the file has them
        self.links: list[tuple[str, str]] = []  # between keypoints, by their names
        self.flip_idx: Any = ()
        self.points_are_in_order = False
        # Each with its box's row and label.
        self._poses: list[tuple[int, int, Mapping[str, Sequence[float]]]] = []
        self._root, self._request, self._title = request.root, request, title
        self._labels: dict[str, int] = {}
        self._images: dict[tuple[str, str, Path | None], int] = {}
        self._nearby: dict[tuple[Path, str], ImageFinder] = {}

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError) as error:  # JSON of another shape
            raise InputError(
                f"{path} is not laid out as {self._title} is ({error!r:.80}). Export it again."
            ) from error

    def image(
        self,
        name: str,
        source: Path,
        height: float = 0,
        width: float = 0,
        subset: str = "",
        once: bool = False,
    ) -> int:
        """The image's place. `subset` is the split that the file gives it, if any.

        With `once`, the format has one entry for each image, and so a second is kept apart from the first.
        """
        draft, file = self.draft, self.nearby(name, source, subset)
        split = self._split_of(subset)
        key = split, file or name, None if file else source.parent
        if key in self._images and (other := draft.sources[self._images[key]]) != str(source):
            raise _labelled_twice(name, other, source)
        if once or key not in self._images:
            self._images[key] = draft.add_image((file or name,), str(source), name, height, width)
            draft.subsets.append(split)
        return self._images[key]

    def nearby(self, name: str, source: Path, subset: str = "") -> str | None:
        """The image, if it is in one of the usual places around its label file."""
        folder = source.parent
        if (folder, subset) not in self._nearby:
            given = self._request.subset_images.get(self._split_of(subset), self._request.images)
            homes = [given] if given else [folder, folder / "images", self._root, self._root / "images"]
            below = [home / _folder_name(subset or self.draft.name) for home in homes]
            self._nearby[folder, subset] = ImageFinder(
                self._root, [*below, *homes] if subset else [*homes, *below], ""
            )
        file = self._nearby[folder, subset].exact(name)
        return file and os.path.normpath(file)

    def _split_of(self, subset: str) -> str:
        if subset.casefold() in ("", "default", "unassigned"):
            return self.draft.name
        return split_named_in([subset]) or _folder_name(subset)

    def label(self, name: str) -> int:
        return self._labels.setdefault(class_name(name), len(self._labels))

    def has_class(self, name: str) -> bool:
        return class_name(name) in self._labels

    def box(
        self, image: int, name: object, box: Box, crowd: bool = False, points: Any = None, **shapes: Any
    ) -> None:
        if name is None or not class_name(str(name)):
            self.note("unknown_class", image, "a box has no class")
            self.draft.lose(image, None)
            return
        if points:
            self._poses.append((len(self.draft.areas), self.label(str(name)), points))
        self.draft.add_box(image, self.label(str(name)), box, crowd, **shapes)

    def shapes(self, image: int, shapes: Iterable[Shape]) -> None:
        """Shapes of one class that share a group are one object: the box around them all, and their outlines."""
        objects: dict[Hashable, list[Shape]] = {}
        for place, shape in enumerate(_with_their_points(list(shapes))):
            objects.setdefault(place if shape.group is None else (shape.name, shape.group), []).append(shape)
        for parts in objects.values():
            name, boxes = parts[0].name, [part.box for part in parts if part.box]
            for part in parts:
                if not part.box:
                    self.note("unread_shape", image, f"a {part.kind} of {name}")
            if not boxes:
                self.draft.lose(image, class_name(str(name or "")))
                continue
            drawn = [part.outline for part in parts if part.outline is not None]
            outline = union(drawn) if drawn else None
            box = around_all(boxes) if len(boxes) > 1 else boxes[0]
            crowd, rotated = any(part.crowd for part in parts), parts[0].rotated if len(parts) == 1 else None
            self.box(image, name, box, crowd, parts[0].points, masks=outline, rotated=rotated)

    def note(self, kind: str, image: int, detail: str) -> None:
        self.draft.note(kind, self.draft.sources[image], f"{detail}, on {self.draft.ids[image]}")

    def finished(self) -> Draft:
        draft = self.draft
        if len(set(draft.subsets)) > _MOST_SUBSETS:
            raise InputError(
                f"{draft.sources[0]} names over {_MOST_SUBSETS} splits. Give train, val and test."
            )
        self._tell_namesakes_apart()
        self._add_poses()
        stems = [stem_of(str(name)) for name in draft.ids]
        if len(set(zip(stems, draft.subsets, strict=True))) == len(stems):
            draft.ids = [*stems]
        else:
            inside = f"{self._root.absolute()}{os.sep}"
            draft.ids = [names[0].removeprefix(inside).replace("\\", "/") for names in draft.files]
        draft.classes = [(name, None) for name in self._labels]
        if self.numbered and all(re.fullmatch(r"[0-9]{1,9}", name) for name in self._labels):
            numbers, names = list(map(int, self._labels)), self.names or find_names(self._root)
            if not names.keys() >= set(numbers):
                names = {}
                for number in numbers:
                    draft.note("unnamed_class", draft.sources[0], f"class {number} is in no classes.txt")
            draft.classes = [(names.get(n, name), n) for name, n in zip(self._labels, numbers, strict=True)]
            for image, lost in draft.lost.items():
                draft.lost[image] = {
                    names.get(int(each), each) if each and each.isdecimal() else each for each in lost
                }
        return draft

    def _add_poses(self) -> None:
        """A class has the points that any of its objects has."""
        stated, by_label = self.draft.by_task["keypoints"], dict[int, list[str]]()
        for _, label, points in self._poses:
            known = by_label.setdefault(label, [])
            known += [name for name in points if name not in known]
        for label, known in by_label.items():
            if not self.points_are_in_order:  # or results without names would depend on which was drawn first
                known.sort()
            names = {name: place for place, name in enumerate(known)}
            links = [(names[a], names[b]) for a, b in dict.fromkeys(self.links) if a in names and b in names]
            stated.skeletons[label] = Skeleton.of(names, links, self.flip_idx)
        for row, label, points in self._poses:
            stated.add(row, (label, [points.get(name, (0, 0, 0)) for name in by_label[label]]))

    def _tell_namesakes_apart(self) -> None:
        """Exports in two folders may use one name, as every video's frames do. Each means the image below it."""
        draft, first = self.draft, dict[tuple[str, str], int]()
        below = cache(lambda folder: ImageFinder(folder, [folder, folder / "images"], ""))
        for (split, name, _), image in self._images.items():
            if (other := first.setdefault((split, name), image)) != image:
                found = [below(Path(draft.sources[each]).parent).search(name) for each in (other, image)]
                if found[0] == found[1] or any(len(files) != 1 for files in found):
                    raise _labelled_twice(name, draft.sources[other], draft.sources[image])
                draft.files[other], draft.files[image] = map(tuple, found)


def _with_their_points(shapes: list[Shape]) -> list[Shape]:
    """Keypoints become a part of the first shape in their group that has a box."""
    owners: dict[Hashable, int] = {}
    for place, shape in enumerate(shapes):
        if shape.group is not None and shape.box and shape.points is None:
            owners.setdefault(shape.group, place)
    kept = dict(enumerate(shapes))
    for place, shape in enumerate(shapes):
        if shape.points is not None and (owner := owners.get(shape.group)) is not None:
            kept[owner] = kept[owner]._replace(points={**(kept[owner].points or {}), **shape.points})
            del kept[place]
    return list(kept.values())


def file_by_file(collect: Callable[[Path, Collector], None]) -> Callable[[Sequence[Path], Collector], None]:
    def collect_all(files: Sequence[Path], collector: Collector) -> None:
        for path in files:
            with collector.reading(path):
                collect(path, collector)

    return collect_all


def collecting_reader(
    *,
    title: str,
    precedence: int,
    suffixes: tuple[str, ...],
    claims: Callable[[Path], bool],
    collect: Callable[[Sequence[Path], Collector], None],
    one_for_each_image: bool = False,
    may_be_empty: bool = False,
) -> Reader:
    """The reader of a format, from a test of one file's content, and a function that reads a split's files."""

    def find(_: Path, listing: Listing) -> list[Path]:
        found: list[Path] = []
        for folder, names in listing:
            files = [folder / name for name in names if suffix_of(name) in suffixes]
            if any(map(claims, files[:_TRIED_IN_A_FOLDER])):
                # One that is named after an image is that image's, even if it is cut off.
                stems = {image.stem for image in images_in(folder, depth=0) if one_for_each_image}
                found += [
                    path
                    for path in files
                    if path.stem in stems or claims(path) or (may_be_empty and not peek(path, 64).strip())
                ]
        return found if one_for_each_image else with_sister_files(found, listing)

    def read(files: Sequence[Path], request: SplitRequest) -> Draft:
        collector = Collector(request, title)
        collect(files, collector)
        return collector.finished()

    def read_dataset(files: list[Path], request: DatasetRequest) -> list[Draft]:
        by_split: dict[str, list[Path]] = {}
        for path in files:
            split = split_of(path.parent if one_for_each_image else path, request.root)
            by_split.setdefault(split or "train", []).append(path)
        root, folders, drafts = request.root, request.image_folders, []
        for split, paths in by_split.items():
            if split not in request.skip:
                own = SplitRequest(root, split, root, folders.get(split), request.tasks, folders)
                drafts += read(paths, own).by_subset(folders)
        _refuse_repeated_splits(drafts)
        if not request.skip:
            _note_unlisted_images(drafts)
        return drafts

    return Reader(
        title=title,
        find=find,
        read_dataset=read_dataset,
        precedence=precedence,
        split_suffixes=tuple(filter(None, suffixes)),
        split_folders=True,
        read_split=read,
    )


def _labelled_twice(name: str, first: object, second: object) -> InputError:
    return InputError(
        f"Both {first} and {second} label {name}. Name one file in place of the folder. "
        "If they are about different pictures, put each beside its own."
    )


def _folder_name(text: str) -> str:
    """A split's name becomes a folder's when the dataset is written again."""
    return re.sub(r"[^\w-]+", "_", text)[:100]


def _refuse_repeated_splits(drafts: list[Draft]) -> None:
    first: dict[str, Draft] = {}
    for draft in filter(lambda draft: draft.sources, drafts):
        if (other := first.setdefault(draft.name, draft)) is not draft:
            raise InputError(
                f"Both {other.sources[0]} and {draft.sources[0]} hold the {draft.name} split. Name one file."
            )


def _note_unlisted_images(drafts: list[Draft]) -> None:
    """They may be empty, or not labelled yet. These formats cannot tell, so they are not trained on."""
    folders = {os.path.dirname(names[0]): draft for draft in drafts for names in draft.files}  # noqa: PTH120
    stems = {stem_of(names[0]) for draft in drafts for names in draft.files}
    for folder, draft in folders.items():
        if Path(folder).is_absolute() and Path(folder).is_relative_to(draft.finder.root):
            for image in images_in(Path(folder), depth=0):
                if stem_of(image.name) not in stems:
                    draft.note("unlisted_image", image, "no labels name it")
