"""A map-style dataset in Python, such as torchvision's or a Hugging Face one. Its pictures stay in it."""

import pickle
import threading
from array import array
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from detr.data.formats.draft import Draft
from detr.data.formats.finder import ImageFinder
from detr.data.formats.objects import CLASS_KEYS, Object, objects_in
from detr.data.formats.text import class_name
from detr.errors import InputError, first_line
from detr.io.events import track
from detr.media.levels import Contrast, to_rgb

_FORM = (
    'Each item should be (image, {"boxes": corners in pixels, "labels": classes}), or {"image", "objects"}.'
)
_NO_CLASS = ("background", "__background__")  # torchvision's label 0
_FETCHED_TWICE = 8


class MapStyleDataset(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def read(dataset: MapStyleDataset, split: str, argument: str, contrast: Contrast) -> Draft:
    """`argument` is the name under which the user gave it."""
    if isinstance(dataset, str | Path | Mapping) or not (
        hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    ):
        raise InputError(
            f"{argument} is a {type(dataset).__name__}. Give one split of a dataset, which has a length and items. "
            "A path goes in data.root."
        )
    pictures = Pictures(dataset, argument)
    draft = Draft(split, ImageFinder(Path(), [], split), unnamed_numbers=True, pictures=pictures)
    names = _class_names(dataset, argument)
    labels: dict[int | str, int] = {key: label for label, key in enumerate(names)}
    for index in track(range(len(dataset)), f"Reading {argument}", len(dataset)):
        picture, objects = pictures.fetch(index, contrast)
        draft.add_image((f"{argument}[{index}]",), argument, index, picture.height, picture.width)
        for label, box, crowd in objects:
            if not isinstance(label, int | str):
                raise InputError(f"{argument}[{index}] has a box whose class is {label!r}. {_FORM}")
            draft.add_box(index, labels.setdefault(label, len(labels)), box, crowd)
    for index in range(min(_FETCHED_TWICE, len(dataset))):
        pictures.fetch(index, contrast)
    for key in labels:
        if isinstance(key, int) and key not in names:
            draft.note(
                "unnamed_class", argument, f"class {key} has no name; give the dataset a list `classes`"
            )
    draft.classes = [
        (class_name(str(names.get(key, key))), key if isinstance(key, int) else None) for key in labels
    ]
    return draft


class Pictures:
    """Fetches an item's picture, and checks that its boxes are those that it had the first time."""

    def __init__(self, dataset: MapStyleDataset, argument: str) -> None:
        self._dataset, self._argument, self._lock = dataset, argument, threading.Lock()
        self._first_hashes = array("q")

    def __call__(self, index: int, contrast: Contrast) -> Image.Image:
        return self.fetch(index, contrast)[0]

    def fetch(self, index: int, contrast: Contrast) -> tuple[Image.Image, list[Object]]:
        from detr.media.pictures import as_picture  # which imports torch

        where = f"{self._argument}[{index}]"
        with self._lock:  # validation reads on several threads, which the user's code does not expect
            image, target = _parts(self._dataset[index], where)
        try:
            # Its boxes are on the pixels as they are given, whatever rotation the file had.
            picture = (
                to_rgb(image.copy(), contrast)
                if isinstance(image, Image.Image)
                else as_picture(image, contrast)
            )
            objects = objects_in(target, where)
        except InputError as error:
            raise InputError(f"{where}: {str(error).removeprefix(f'{where}: ')}") from error
        except (AttributeError, TypeError) as error:
            raise InputError(f"{where}: its target is of another form. {_FORM}") from error
        state = hash((picture.size, *(tuple(np.nan_to_num(each.box).tolist()) for each in objects)))
        if index == len(self._first_hashes):
            self._first_hashes.append(state)
        if state != self._first_hashes[index]:
            raise InputError(
                f"{where} differs each time that it is fetched. Remove the dataset's random transforms: "
                "data.preset augments."
            )
        return picture, objects

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickled = vars(self).get("_pickled") or pickle.dumps(self._dataset)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise self._unsendable(error) from error
        return {"_pickled": pickled, "_argument": self._argument, "_first_hashes": self._first_hashes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @cached_property
    def _dataset(self) -> MapStyleDataset:
        """In another process. Not sooner, since an error while a process starts is not reported to its parent."""
        try:
            return pickle.loads(vars(self)["_pickled"])  # the user's own object, from this program
        except (AttributeError, ImportError) as error:
            raise self._unsendable(error) from error

    def _unsendable(self, error: Exception) -> InputError:
        return InputError(
            f"{self._argument} cannot be sent to another process ({first_line(error)}). Define its class and its "
            "functions at the top level of a .py file, or use one process with data.workers=0."
        )


def _parts(item: Any, where: str) -> tuple[Any, Any]:
    """The image, and its objects in a form for `objects_in`."""
    match item:
        case (image, {"annotation": {"object": objects}}):  # torchvision's VOCDetection
            return image, [
                {
                    "label": each["name"],
                    "boxes": [each["bndbox"][side] for side in ("xmin", "ymin", "xmax", "ymax")],
                    "iscrowd": each.get("difficult"),
                }
                for each in objects
            ]
        case (image, boxes, labels) if not isinstance(boxes, Mapping):
            target = {"boxes": boxes, "labels": labels}
        case (image, target, *_) | {"image": image, "objects": target}:
            pass
        case {"image": image}:
            target = item
        case _:
            raise InputError(f"{where} is a {type(item).__name__} of another form. {_FORM}")
    # torchvision's BoundingBoxes name their own format.
    if isinstance(target, Mapping) and hasattr(boxes := target.get("boxes", ()), "format"):
        from torchvision.transforms.v2.functional import convert_bounding_box_format

        if boxes.shape[-1] != 4:
            raise InputError(f"{where} has rotated boxes. Give upright ones.")
        corners = convert_bounding_box_format(boxes, new_format="XYXY")
        target = {key: target[key] for key in (*CLASS_KEYS, "iscrowd") if key in target} | {"boxes": corners}
    return image, target


def _class_names(dataset: Any, argument: str) -> dict[Any, str]:
    """By number, from wherever the dataset's kind keeps them."""
    if isinstance(names := getattr(dataset, "classes", None), list | tuple | Mapping):
        numbered = dict(names if isinstance(names, Mapping) else enumerate(names))
        return {key: name for key, name in numbered.items() if key != 0 or name not in _NO_CLASS}
    if hasattr(dataset, "coco"):
        return {key: category["name"] for key, category in dataset.coco.cats.items()}
    # Hugging Face's, in which a list has its items' `feature`.
    if features := getattr(dataset, "features", None):
        columns: Any = features.get("objects", features)
        columns = getattr(columns, "feature", columns[0] if isinstance(columns, list) else columns)
        column = next((columns[key] for key in CLASS_KEYS if key in columns), None)
        return dict(enumerate(getattr(getattr(column, "feature", column), "names", ())))
    # A Subset or a ConcatDataset has the names of what it wraps.
    wrapped = [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", [])
    joined: dict[Any, str] = {}
    for part in wrapped:
        for key, name in _class_names(part, argument).items():
            if joined.setdefault(key, name) != name:
                raise InputError(
                    f"Class {key} is {joined[key]} in one part of {argument}, and {name} in another. "
                    "Number the parts alike, or have their items give classes by name and remove `classes`."
                )
    return joined
