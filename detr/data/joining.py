"""Several datasets as one. Their classes are joined by name, and each image remembers which were looked for on it."""

import filecmp
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import chain

import numpy as np

from detr.console import log
from detr.data.formats.layout import stem_of, suffix_of
from detr.data.problems import Problem
from detr.errors import InputError, some_of
from detr.structures.classes import Classes
from detr.structures.split import Annotations, Split, Strings

_JPEG_ERROR = 3  # levels, on average


def join_datasets(
    datasets: Sequence[Mapping[str, Split]], offered: Sequence[Sequence[str]]
) -> tuple[Classes, dict[str, Split], list[Problem]]:
    """Each dataset is its splits, among train, val and test. The first keeps its class ids.

    `offered` has for each the names of further classes that were looked for in it.
    """
    classes = reduce(Classes.joined, (split.classes for splits in datasets for split in splits.values()))
    parts: dict[str, dict[int, Split]] = {"train": {}, "val": {}, "test": {}}
    problems: list[Problem] = []
    for place, splits in enumerate(datasets):
        others = (*datasets[:place], *datasets[place + 1 :])
        unseen = [split for other in others for name, split in other.items() if name != "train"]
        lacking = _not_looked_for(classes, next(iter(splits.values())).classes, offered[place])
        if lacking.any():
            names = some_of([classes.names[label] for label in np.flatnonzero(lacking)])
            log.info("Dataset %d does not list %s. They are not taught as absent there.", place + 1, names)
        for name, split in splits.items():
            own = _without_copies(split, unseen, problems) if name == "train" else split
            parts[name][place] = _with_all_classes(own, classes, lacking)
    return classes, {name: _concatenated(name, own) for name, own in parts.items() if own}, problems


def _not_looked_for(classes: Classes, own: Classes, offered: Sequence[str]) -> np.ndarray:
    """(classes,) bool. A dataset that names no class at all holds negatives for every one."""
    lacking = np.full(len(classes), bool(own.names or offered))
    for listed in (own, Classes(tuple(offered), tuple(range(len(offered))))):
        lacking[[label for label in listed.labels_in(classes) if label >= 0]] = False
    return lacking


def _with_all_classes(split: Split, classes: Classes, lacking: np.ndarray) -> Split:
    widened = split.with_classes(classes)
    unlabelled = np.broadcast_to(lacking, (len(split), len(classes)))
    return replace(
        widened, unlabelled=unlabelled if widened.unlabelled is None else unlabelled | widened.unlabelled
    )


def _concatenated(name: str, by_dataset: Mapping[int, Split]) -> Split:
    splits = list(by_dataset.values())

    def joined(column: str) -> np.ndarray:
        return np.concatenate([getattr(split, column) for split in splits])

    ids, numeric = [own for split in splits for own in split.ids], joined("numeric_ids")
    if len(set(ids)) < len(ids):
        ids = [f"{place + 1}/{own}" for place, split in by_dataset.items() for own in split.ids]
        numeric[:] = False
    unlabelled = joined("unlabelled")
    return replace(
        splits[0],
        name=name,
        files=Strings(chain.from_iterable(split.files for split in splits)),
        ids=Strings(ids),
        numeric_ids=numeric,
        sizes=joined("sizes"),
        upright=joined("upright"),
        offsets=np.concatenate([[0], *(np.diff(split.offsets) for split in splits)]).cumsum(),
        annotations=Annotations.join([split.annotations for split in splits]),
        unlabelled=unlabelled if unlabelled.any() else None,
    )


def _without_copies(train: Split, unseen: Sequence[Split], problems: list[Problem]) -> Split:
    """A model is easily made to label a folder that also holds the validation images."""
    by_size: dict[int | None, list[str]] = {}
    by_stem: dict[str, list[tuple[Split, int]]] = {}
    for split in unseen:
        for image, file in enumerate(split.files):
            by_size.setdefault(_size(file), []).append(file)
            by_stem.setdefault(stem_of(file), []).append((split, image))
    by_size.pop(None, None)
    kept = []
    for image, file in enumerate(train.files):
        alike = by_size.get(_size(file), [])
        # Uncompressed images all have one size, and only namesakes among them are worth reading.
        alike = alike if len(alike) < 10 else [each for each in alike if _name(each) == _name(file)]
        copies = chain(
            (each for each in alike if filecmp.cmp(each, file, shallow=False)),
            (
                split.files[other]
                for split, other in by_stem.get(stem_of(file), [])
                if _is_converted(train, image, split, other)
            ),
        )
        if copy := next(copies, None):
            problems.append(Problem("withheld_image", "train", file, f"a copy of {copy}"))
        else:
            kept.append(image)
    return train.select(kept)


def _is_converted(split: Split, image: int, originals: Split, original: int) -> bool:
    """`detr label` saves a TIFF or a HEIC again, as a PNG or a JPEG."""
    is_other_type = suffix_of(split.files[image]) != suffix_of(originals.files[original])
    if is_other_type and (split.sizes[image] == originals.sizes[original]).all():
        with suppress(InputError):  # an unreadable image is reported elsewhere
            ours, theirs = np.asarray(split.picture(image)), np.asarray(originals.picture(original))
            return ours.shape == theirs.shape and np.abs(ours.astype(np.int16) - theirs).mean() < _JPEG_ERROR
    return False


def _size(file: str) -> int | None:
    with suppress(OSError, ValueError):  # a results file is scored without the images
        return os.stat(file).st_size  # noqa: PTH116
    return None


def _name(file: str) -> str:
    return os.path.basename(file)  # noqa: PTH119
