"""Whether the labels of two formats in one folder say the same. Only one of them is read, and it may be the older."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.data.formats.detect import formats_in
from detr.data.formats.layout import label_files
from detr.data.problems import Problem
from detr.errors import InputError
from detr.io.events import silenced
from detr.structures.split import Annotations

_ROUNDING = 2  # pixels, by which formats that count from 1 or in whole numbers differ


class _Labelled(NamedTuple):
    split: str
    file: Path
    objects: Annotations
    names: np.ndarray  # (objects,) of their classes


def disagreements(config: DataConfig) -> Iterator[Problem]:
    """Nothing where the user has chosen the labels."""
    if config.format != "auto" or config.train_annotations:
        return
    for root in filter(Path.is_dir, (Path(text).expanduser() for text in config.roots)):
        used, *others = formats_in(root, label_files(root))
        ours = _images(config, root, used) if others else []
        for other in others:
            try:
                theirs = _images(config, root, other)
            except InputError as error:
                yield Problem(
                    "other_labels", "train", str(root), f"the {other} labels cannot be read: {error}"
                )
                continue
            # Each format may have its own copy of the images.
            by_path, by_name = {each.file: each for each in ours}, {each.file.name: each for each in ours}
            for image in theirs:
                own = by_path.get(image.file) or (
                    by_name.get(image.file.name) if len(by_name) == len(ours) else None
                )
                if difference := _difference(own, image):
                    detail = f"{used} and {other} {difference}; {used} is read, and data.format chooses"
                    yield Problem("other_labels", (own or image).split, str(image.file), detail)


def _images(config: DataConfig, root: Path, name: Any) -> list[_Labelled]:
    with silenced():
        dataset = open_dataset(DataConfig(root=str(root), format=name, wrong_size=config.wrong_size))
    return [
        _Labelled(
            split.name, split.path(image).resolve(), objects, np.array(split.classes.names)[objects.labels]
        )
        for split in dataset.splits.values()
        for image in range(len(split))
        for objects in [split.annotations[split.rows(image)]]
    ]


def _difference(ours: _Labelled | None, theirs: _Labelled) -> str:
    if ours is None:
        return f"have 0 and {len(theirs.objects)} boxes on it" if len(theirs.objects) else ""
    # Some formats have no crowds, so those need no partner.
    if _all_among(ours, theirs) and _all_among(theirs, ours):
        return ""
    counts = len(ours.objects), len(theirs.objects)
    return (
        "differ in its boxes or their classes"
        if counts[0] == counts[1]
        else "have {} and {} boxes on it".format(*counts)
    )


def _all_among(some: _Labelled, others: _Labelled) -> bool:
    near = KDTree(others.objects.boxes).query_ball_point(some.objects.boxes, _ROUNDING, p=np.inf)
    # A class that is only a number could be any.
    return all(
        crowd or any(name == other or name.isdecimal() != other.isdecimal() for other in others.names[rows])
        for name, crowd, rows in zip(some.names, some.objects.crowd, near, strict=True)
    )
