"""CVAT's own XML, "CVAT for images 1.1": one file for a task or a whole project."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from detr.data.formats.collector import Collector, Shape, collecting_reader, file_by_file
from detr.data.formats.shapes import (
    Box,
    around,
    around_ellipse,
    between,
    outline_of_ellipse,
    outline_of_segmentation,
    turned,
)
from detr.data.formats.text import MAX_TEXT_BYTES, coordinate, number, peek
from detr.data.formats.xml_text import elements, text_of
from detr.errors import InputError
from detr.tasks.masks.polygons import outline_of

_ROOT = re.compile(rb"<(\w+:)?annotations[\s>/]", re.IGNORECASE)
_BOXED_TYPES = ("", "any", "rectangle", "polygon", "ellipse", "mask")


def claims(path: Path) -> bool:
    return bool(_ROOT.search(peek(path, 2**14)))


def collect(path: Path, collector: Collector) -> None:
    for element in elements(path, MAX_TEXT_BYTES):
        if element.tag == "label" and text_of(element, "name"):
            if text_of(element, "type") in _BOXED_TYPES and not text_of(element, "parent"):
                collector.label(text_of(element, "name"))
        elif element.tag == "track":
            raise InputError(
                f'{path} holds the tracks of "CVAT for video", which are not read. '
                'Export the task as "CVAT for images" or COCO, with its images.'
            )
        elif element.tag == "image":
            _collect_image(element, path, collector)
            element.clear()


def _collect_image(element: Element, path: Path, collector: Collector) -> None:
    height, width = (number(element.get(side)) for side in ("height", "width"))
    name, subset = element.attrib["name"].strip(), element.get("subset", "")
    image = collector.image(name, path, height, width, subset, once=True)
    # A tag describes the whole image.
    collector.shapes(image, (_shape(each, path) for each in element if each.tag != "tag"))


def _shape(shape: Element, path: Path) -> Shape:
    box, group = _box(shape, path), shape.get("group_id", "").strip()
    outline = _outline(shape, path) if box and shape.tag != "box" else None
    return Shape(shape.get("label"), box, shape.tag, outline, None if group in ("", "0") else group)


def _box(shape: Element, path: Path) -> Box | None:
    match shape.tag:
        case "box":
            return turned(
                between(*_numbers(shape, path, "xtl", "ytl", "xbr", "ybr")),
                *_numbers(shape, path, "rotation"),
            )
        case "polygon":
            return around(_points(shape))
        case "ellipse":
            return around_ellipse(*_numbers(shape, path, "cx", "cy", "rx", "ry", "rotation"))
        case "mask":
            return _numbers(shape, path, "left", "top", "width", "height")
    return None


def _outline(shape: Element, path: Path) -> np.ndarray:
    if shape.tag == "polygon":
        return outline_of([_points(shape)])
    if shape.tag == "ellipse":
        return outline_of_ellipse(*_numbers(shape, path, "cx", "cy", "rx", "ry", "rotation"))
    # A mask's runs go row by row through its box, and so are COCO's of its transpose.
    left, top, width, height = _numbers(shape, path, "left", "top", "width", "height")
    rle = {"size": [width, height], "counts": shape.get("rle", "").split(",")}
    return outline_of_segmentation(rle)[:, ::-1] + (left, top)


def _numbers(shape: Element, path: Path, *names: str) -> Any:
    return tuple(coordinate(shape.get(name) or ("0" if name == "rotation" else ""), path) for name in names)


def _points(shape: Element) -> list[str]:
    return re.split("[,;]", shape.get("points", "").strip("; "))


READERS = (
    collecting_reader(
        title="CVAT XML", precedence=60, suffixes=(".xml",), claims=claims, collect=file_by_file(collect)
    ),
)
