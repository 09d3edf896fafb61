"""What a dataset format provides, and the list of all formats."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_type_hints

from detr.config import DataConfig
from detr.config.annotations import choices
from detr.data.formats.draft import Draft
from detr.data.formats.layout import Listing
from detr.tasks import ShapeTask


@dataclass(frozen=True)
class DatasetRequest:
    """A whole dataset to read."""

    root: Path
    image_folders: Mapping[str, Path]  # by split, from data.train_images and data.val_images
    skip: frozenset[str]  # splits whose labels are named elsewhere; a reader may leave them out
    tasks: Sequence[ShapeTask] = ()  # a reader may pass over the shapes of any other, to save time


@dataclass(frozen=True)
class SplitRequest:
    """One split to read, from the file or folder that the user named."""

    labels: Path
    split: str
    root: Path  # the dataset's folder
    images: Path | None  # the folder of its images, if the user named one
    tasks: Sequence[ShapeTask] = ()
    # Like `images`, for the other splits that the file may hold.
    subset_images: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Reader:
    """One way in which a format lays out a dataset. Only the first three fields are needed."""

    title: str  # in messages
    # From a folder and the files below it to the labels among them, in any form that is false if there are none.
    find: Callable[[Path, Listing], Any]
    read_dataset: Callable[[Any, DatasetRequest], list[Draft]]  # takes what `find` returned

    precedence: int = 100  # of several formats in one folder, the lowest is read
    # `data.root` may name a file with one of these suffixes, which then goes to `read_dataset`.
    dataset_suffixes: tuple[str, ...] = ()
    # `data.train_annotations` may name a file with one of these suffixes, or with `split_folders` a folder.
    split_suffixes: tuple[str, ...] = ()
    split_folders: bool = False
    # Takes a list of that one file, or what `find` returned for that folder.
    read_split: Callable[[Any, SplitRequest], Draft] | None = None


def format_names() -> list[str]:
    """The choices of `data.format` are the one list of formats, since a config cannot import this package."""
    return [name for name in choices(get_type_hints(DataConfig)["format"]) if name != "auto"]


def readers_of(name: str) -> tuple[Reader, ...]:
    return importlib.import_module(f"{__package__}.{name}").READERS


def readers(wanted: str = "auto") -> list[tuple[str, Reader]]:
    """The readers that `data.format=wanted` allows, by precedence, each with its format's name."""
    names = format_names() if wanted == "auto" else [wanted]
    pairs = [(name, reader) for name in names for reader in readers_of(name)]
    return sorted(pairs, key=lambda pair: pair[1].precedence)
