"""CVAT's own XML, "CVAT for images 1.1": one file for a task or a whole project."""

import re
from pathlib import Path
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
    (box, outline), group = _box_and_outline(shape, path), shape.get("group_id", "").strip()
    return Shape(shape.get("label"), box, shape.tag, outline, None if group in ("", "0") else group)


def _box_and_outline(shape: Element, path: Path) -> tuple[Box | None, np.ndarray | None]:
    def numbers(*names: str) -> tuple[float, ...]:
        return tuple(
            coordinate(shape.get(name) or ("0" if name == "rotation" else ""), path) for name in names
        )

    match shape.tag:
        case "box":
            *corners, rotation = numbers("xtl", "ytl", "xbr", "ybr", "rotation")
            return turned(between(*corners), rotation), None
        case "polygon":
            points = re.split("[,;]", shape.get("points", "").strip("; "))
            return around(points), outline_of([points])
        case "ellipse":
            ellipse = numbers("cx", "cy", "rx", "ry", "rotation")
            return around_ellipse(*ellipse), outline_of_ellipse(*ellipse)
        case "mask":  # its runs go row by row through its box, and so are COCO's of its transpose
            box = numbers("left", "top", "width", "height")
            rle = {"size": list(box[2:]), "counts": shape.get("rle", "").split(",")}
            return box, outline_of_segmentation(rle)[:, ::-1] + box[:2]
    return None, None


READERS = (
    collecting_reader(
        title="CVAT XML", precedence=60, suffixes=(".xml",), claims=claims, collect=file_by_file(collect)
    ),
)
