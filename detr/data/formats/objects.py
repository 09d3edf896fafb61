"""One image's objects as Hugging Face's datasets and torchvision's hold them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from detr.data.formats.shapes import NO_BOX, Box, between
from detr.data.formats.text import is_set, number
from detr.errors import InputError

CLASS_KEYS = ("category_name", "categories", "category", "labels", "label", "category_id", "class", "classes")
# COCO's word means x, y, width, height, and torchvision's means corners.
BOX_KEYS = ("bbox", "bboxes", "boxes")

# All that an empty image may have.
_OF_THE_IMAGE = {"image", "image_id", "id", "file_name", "width", "height"}


class Object(NamedTuple):
    label: Any  # a name or a number
    box: Box
    crowd: bool


def objects_in(objects: Any, where: str) -> list[Object]:
    """From a dict of columns, or a list with a dict for each object."""
    if isinstance(objects, Mapping):
        if not any(key in objects for key in BOX_KEYS):
            if objects.keys() - _OF_THE_IMAGE:
                raise InputError(
                    f"{where}: there are no boxes among {', '.join(map(str, objects))}. Call them bbox."
                )
            return []
        columns = {
            key: _plain(objects[key]) or [] for key in (*BOX_KEYS, *CLASS_KEYS, "iscrowd") if key in objects
        }
        if len(set(map(len, columns.values()))) > 1:
            raise InputError(f"{where}: {' and '.join(columns)} differ in length. Give each box one class.")
        objects = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [
        Object(_first(item, CLASS_KEYS), _box(item), is_set(_plain(item.get("iscrowd"))))
        for item in objects or ()
    ]


def _box(item: Mapping[str, Any]) -> Box:
    values = _first(item, BOX_KEYS)
    if not isinstance(values, list | tuple) or len(values) != 4:
        return NO_BOX
    return between(*map(number, values)) if "boxes" in item else tuple(map(number, values))


def _first(item: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    value = _plain(next((item[key] for key in keys if key in item), None))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
