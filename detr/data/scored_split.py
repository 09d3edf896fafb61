"""The split that an evaluation is about: its labels, its classes beside a model's, and its pictures."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image

from detr.config import Config, DataConfig, load_config
from detr.config.loading import Overrides
from detr.data.datasets import dataset_of, open_dataset, read_dataset
from detr.data.formats import python_dataset
from detr.data.formats.layout import usual_name
from detr.data.formats.python_dataset import MapStyleDataset
from detr.data.problems import warn_of
from detr.errors import InputError, some_of
from detr.io.events import log, silenced
from detr.structures.classes import UNUSED, Classes
from detr.structures.identity import Lineage
from detr.structures.split import Split
from detr.tasks import ShapeTask

DatasetPaths = str | Path | Sequence[str | Path]

_KEYS = (
    "root",
    "format",
    "train_annotations",
    "train_images",
    "val_annotations",
    "val_images",
    "train_split",
    "val_split",
    "hold_out",
    "skip_unreadable",
    "wrong_size",
    "contrast",
    "classes",
    "workers",
)


def data_config(data: DatasetPaths | DataConfig, overrides: Overrides) -> DataConfig:
    """`data` names datasets, or is a run's settings. Only the keys by which a dataset is read may be changed."""
    config = load_config(Config(), overrides)
    others = {key.name: getattr(config.data, key.name) for key in fields(DataConfig) if key.name not in _KEYS}
    if replace(config, data=DataConfig(**others)) != load_config(Config()):
        raise InputError(
            f"Reading a dataset takes only these keys: {', '.join(f'data.{key}' for key in _KEYS)}."
        )
    if isinstance(data, DataConfig):
        return load_config(Config(data=data), overrides).data
    root = root_of(data)
    if config.data.root not in (DataConfig().root, root):
        raise InputError(f"Both data.root and {data} name the dataset. Leave one out.")
    return replace(config.data, root=root)


def is_named(data: Any) -> bool:
    """By one path or several, and so no dataset from Python."""
    return all(
        isinstance(each, str | os.PathLike)
        for each in (data[:1] if isinstance(data, list | tuple) else [data])
    )


def root_of(data: DatasetPaths) -> str | list[str]:
    """A path, or several: in a list, or written [a,b] as on a command line."""
    if not isinstance(data, str | os.PathLike):
        return load_config(Config(), {"data.root": list(map(str, data))}).data.root
    is_list = isinstance(data, str) and data.startswith("[")
    return load_config(Config(), [f"data.root={data}"]).data.root if is_list else os.fspath(data)


def open_split(
    config: DataConfig,
    name: str,
    need_images: bool,
    lineage: Lineage | None,
    *,
    of_a_run: bool = False,
    tasks: Sequence[ShapeTask] = (),
) -> Split:
    """The split, with the category ids of its own annotation file.

    With `of_a_run`, train and val are what a run with this config trains and validates on. Held-out images are
    those of the model with this `lineage`.
    """
    dataset = read_dataset(config, tasks=tasks, labels_of=None if need_images else name)
    role = usual_name(name)
    if of_a_run:
        own = {"train": None, "val": dataset.training_names()[1]}.get(
            role, name if name in dataset.splits else role
        )
    else:
        own = dataset.name_of(name)
    if own is None or (own == "val" and dataset.homes is not None):
        sides = dataset.pool().divide_as(lineage)
        split = (sides.train if role == "train" else sides.val).with_classes(dataset.classes)
    else:
        dataset = dataset.divided()
        split = dataset.whole(own)
    problems = [problem for problem in dataset.problems if problem.split == split.name]
    warn_of(problems)
    listed = dataset.own_ids.get(split.name)
    if listed and any(problem.kind == "renumbered_class" for problem in problems):
        free = count(max(number or 0 for number in listed.values()) + 1)
        ids = (next(free) if (number := listed.get(name)) is None else number for name in split.classes.names)
        split = replace(split, classes=Classes(split.classes.names, tuple(ids)))
    return split


def python_split(data: MapStyleDataset, config: DataConfig, name: str) -> Split:
    draft = python_dataset.read(data, name, "data", config.contrast_rule)
    dataset = dataset_of([draft], config)
    warn_of(dataset.problems)
    return dataset.whole(name)


def compare_classes(model: Classes, split: Split) -> None:
    """Classes are joined by name. Say which have no partner."""
    own = [name for name in model.names if name != UNUSED]
    joined = model.labels_in(split.classes)
    if max(joined) < 0:
        raise InputError(
            f"The model and the dataset share no class name. The model has {some_of(own)}; the dataset has "
            f"{some_of(split.classes.names) or 'none'}. Rename its classes, or fine-tune on it first."
        )
    labelled = set(split.labels[~split.crowd].tolist())
    if lacking := [split.classes.names[label] for label in sorted(labelled - set(joined))]:
        log.warning(
            "The model lacks these classes of the dataset, which score 0: %s. "
            "To score only some classes, set data.classes.",
            some_of(lacking, 20),
        )
    if extra := [
        name for name, label in zip(model.names, joined, strict=True) if label < 0 and name != UNUSED
    ]:
        log.warning("The dataset lacks these classes of the model, which are not scored: %s.", some_of(extra))


def picture_reader(split: Split, config: DataConfig | None) -> Callable[[int], Image.Image]:
    """Reads a split's pictures. With `config`, the split was opened without them, and they may be absent."""
    if config is None:
        return split.picture

    @cache  # only a report needs them, and finding them decodes them all
    def located() -> dict[str, tuple[Split, int]]:
        with suppress(InputError), silenced():
            found = open_dataset(replace(config, skip_unreadable=True)).split(split.name)
            return {own: (found, place) for place, own in enumerate(found.ids)}
        return {}

    def read(image: int) -> Image.Image:
        if split.ids[image] not in located():
            raise InputError(f"The image {split.files[image]} is not there.")
        found, place = located()[split.ids[image]]
        return found.picture(place)

    return read
