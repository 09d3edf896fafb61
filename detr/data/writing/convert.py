"""Writing a dataset again in another format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from detr.config import DataConfig
from detr.data.datasets import Dataset, chosen_classes
from detr.data.formats.detect import read_drafts
from detr.data.provenance import carry_marks
from detr.data.writing.folder import ImageFolder, new_dataset
from detr.data.writing.labels import WRITERS, Writer
from detr.errors import InputError
from detr.io.events import log, track
from detr.structures.split import Split, Strings


def convert(
    dataset: Dataset, folder: Path, format_name: str, outlines: Sequence[Sequence[object]] = ()
) -> None:
    """`outlines` are as for `carry_marks`."""
    classes, writer = chosen_classes(dataset.classes, dataset.config.classes), WRITERS[format_name]
    splits = [dataset.whole(name).with_classes(classes) for name in dataset.splits]
    if format_name != "coco":
        splits = [_held_by(writer, split, format_name) for split in splits]
    with new_dataset(folder) as root:
        # As in COCO itself, where each split's images lie beside `annotations`.
        writer.write(
            copied_into(root, splits, format_name, "{split}" if format_name == "coco" else None), root
        )
        _read_back(splits, root, format_name)
        carry_marks(dataset.folders, root, outlines)


def copied_into(
    root: Path, splits: Sequence[Split], format_name: str, place: str | None = None
) -> list[Split]:
    """The splits, with copies of their images: where the format has them, or in `place`."""
    writer, images = WRITERS[format_name], cache(ImageFolder)  # VOC's splits share one
    return [
        _copied(split, images(root / (place or writer.images).format(split=split.name)), writer)
        for split in splits
    ]


def warn_of_lost_crowds(split: Split, format_name: str) -> None:
    if not WRITERS[format_name].has_crowds and (crowds := split.crowd.sum()):
        log.warning("%s has no crowds or difficult boxes, so %d are left out.", format_name, crowds)


def _held_by(writer: Writer, split: Split, format_name: str) -> Split:
    """Less what only COCO can say, and less the images that would pass for empty without it."""
    objects = np.diff(split.offsets)
    written = objects if writer.has_crowds else split.box_counts()
    partly = np.zeros(len(split), bool) if split.unlabelled is None else split.unlabelled.any(1)
    emptied = (written == 0) & ((objects > 0) | partly)
    warn_of_lost_crowds(split, format_name)
    if partly.any():
        log.warning(
            f"{partly.sum():,} {split.name} images may have objects without a box. Only --format coco keeps which."
        )
    if emptied.any():
        log.warning(f"{emptied.sum():,} {split.name} images would pass for empty, and are left out.")
    return split.select(np.flatnonzero(~emptied))


def _read_back(splits: Sequence[Split], root: Path, format_name: Any) -> None:
    """Each split must come back with as many images, and as many objects of each class."""
    found = [
        (draft.name, len(draft.ids), Counter(draft.classes[int(label)][0] for label in draft.boxes[1::7]))
        for draft in read_drafts(DataConfig(root=str(root), format=format_name))[0]
    ]
    for split in filter(len, splits):
        labels = split.labels if WRITERS[format_name].has_crowds else split.labels[~split.crowd]
        content = len(split), Counter(split.classes.names[label] for label in labels.tolist())
        # One of several test files is called after its path, which is now another.
        if not any(tuple(rest) == content and split.name in name for name, *rest in found):
            raise InputError(
                f"As {format_name}, the split {split.name} would not be read back as it is: the format cannot hold its "
                "name, or a class's. Rename that, or choose another --format."
            )


def _copied(split: Split, folder: ImageFolder, writer: Writer) -> Split:
    def copy(image: int) -> Path:
        if not split.pictures and (split.upright[image] or writer.declares_sizes):
            return folder.copy(split.path(image))
        return folder.save(split.picture(image), split.path(image).stem, lossless=True)

    images = track(range(len(split)), f"Copying {split.name} images", len(split))
    return replace(split, files=Strings(str(copy(image)) for image in images))
