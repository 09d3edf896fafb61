"""Several datasets as one. Their classes are joined by name, and each image remembers which were looked for on it."""

import filecmp
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import chain

import numpy as np

from detr.data.problems import Problem
from detr.structures.classes import Classes
from detr.structures.split import Annotations, Split, Strings


def join_datasets(
    datasets: Sequence[Mapping[str, Split]],
) -> tuple[Classes, dict[str, Split], list[Problem]]:
    """Each dataset is its splits, among train, val and test. The first keeps its class ids."""
    classes = reduce(Classes.joined, (split.classes for splits in datasets for split in splits.values()))
    parts: dict[str, dict[int, Split]] = {"train": {}, "val": {}, "test": {}}
    problems: list[Problem] = []
    for place, splits in enumerate(datasets):
        others = (*datasets[:place], *datasets[place + 1 :])
        unseen = [split for other in others for name, split in other.items() if name != "train"]
        for name, split in splits.items():
            own = _without_copies(split, unseen, problems) if name == "train" else split
            parts[name][place] = _with_all_classes(own, classes)
    return classes, {name: _concatenated(name, own) for name, own in parts.items() if own}, problems


def _with_all_classes(split: Split, classes: Classes) -> Split:
    widened = split.with_classes(classes)
    lacking = np.ones(len(classes), bool)
    lacking[split.classes.labels_in(classes)] = False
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
    for file in chain.from_iterable(split.files for split in unseen):
        by_size.setdefault(_size(file), []).append(file)
    by_size.pop(None, None)
    kept = []
    for image, file in enumerate(train.files):
        alike = by_size.get(_size(file), [])
        # Uncompressed images all have one size, and only namesakes among them are worth reading.
        alike = alike if len(alike) < 10 else [each for each in alike if _name(each) == _name(file)]
        if copy := next((each for each in alike if filecmp.cmp(each, file, shallow=False)), None):
            problems.append(Problem("withheld_image", "train", file, f"the same file as {copy}"))
        else:
            kept.append(image)
    return train.select(kept)


def _size(file: str) -> int | None:
    with suppress(OSError, ValueError):  # a results file is scored without the images
        return os.stat(file).st_size  # noqa: PTH116
    return None


def _name(file: str) -> str:
    return os.path.basename(file)  # noqa: PTH119
