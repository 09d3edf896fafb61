"""Several datasets as one. Their classes are joined by name, and each image remembers which were looked for on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain

import numpy as np

from detr.errors import some_of
from detr.io.events import log
from detr.structures.classes import Classes
from detr.structures.identity import Identities
from detr.structures.split import Annotations, Split, Strings


def join_datasets(
    datasets: Sequence[Mapping[str, Split]], offered: Sequence[Sequence[str]]
) -> tuple[Classes, dict[str, Split]]:
    """Each dataset is its splits, among train, val and test. The first keeps its class ids.

    `offered` has for each the names of further classes that were looked for in it.
    """
    classes = reduce(Classes.joined, (split.classes for splits in datasets for split in splits.values()))
    parts: dict[str, dict[int, Split]] = {"train": {}, "val": {}, "test": {}}
    for place, splits in enumerate(datasets):
        lacking = _not_looked_for(classes, next(iter(splits.values())).classes, offered[place])
        if lacking.any():
            names = some_of([classes.names[label] for label in np.flatnonzero(lacking)])
            log.info("Dataset %d does not list %s. They are not taught as absent there.", place + 1, names)
        for name, split in splits.items():
            parts[name][place] = _with_all_classes(split, classes, lacking)
    return classes, {name: concatenated(name, own) for name, own in parts.items() if own}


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


def concatenated(name: str, by_dataset: Mapping[int, Split]) -> Split:
    splits = list(by_dataset.values())

    def joined(column: str) -> np.ndarray:
        return np.concatenate([getattr(split, column) for split in splits])

    ids, numeric = [own for split in splits for own in split.ids], joined("numeric_ids")
    if len(set(ids)) < len(ids):
        ids = [f"{place + 1}/{own}" for place, split in by_dataset.items() for own in split.ids]
        numeric[:] = False
    unlabelled = np.concatenate(
        [
            np.zeros((len(each), len(each.classes)), bool) if each.unlabelled is None else each.unlabelled
            for each in splits
        ]
    )
    identities = [split.identities for split in splits if split.identities is not None]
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
        identities=Identities.join(identities) if len(identities) == len(splits) else None,
    )
