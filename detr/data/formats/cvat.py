"""CVAT's own XML, "CVAT for images 1.1": one file for a task or a whole project."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from detr.data.formats.collector import Collector, collecting_reader
from detr.data.formats.shapes import Box, around, around_all, around_ellipse, between, turned
from detr.data.formats.text import MAX_TEXT_BYTES, coordinate, number, peek
from detr.data.formats.xml_text import elements, text_of
from detr.errors import InputError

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
    image = collector.image(element.attrib["name"].strip(), path, height, width, element.get("subset", ""))
    # Outlines of one class that share a group are the parts of one object.
    objects: dict[Any, list[Box]] = {}
    for place, shape in enumerate(element):
        if box := _box(shape, path):
            group = shape.get("group_id", "0") if shape.tag in ("polygon", "mask") else "0"
            objects.setdefault((shape.get("label"), place if group == "0" else group), []).append(box)
        elif shape.tag != "tag":  # which describes the whole image
            collector.note("unread_shape", image, f"a {shape.tag} of {shape.get('label')}")
    for (name, _), parts in objects.items():
        collector.box(image, name, around_all(parts) if len(parts) > 1 else parts[0])


def _box(shape: Element, path: Path) -> Box | None:
    def numbers(*names: str) -> list[float]:
        return [coordinate(shape.get(name, ""), path) for name in names]

    degrees = coordinate(shape.get("rotation") or "0", path)
    match shape.tag:
        case "box":
            return turned(between(*numbers("xtl", "ytl", "xbr", "ybr")), degrees)
        case "polygon":
            return around(re.split("[,;]", shape.get("points", "").strip("; ")))
        case "ellipse":
            x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, radius_x, radius_y, degrees)
        case "mask":
            return tuple(numbers("left", "top", "width", "height"))
    return None


READERS = (
    collecting_reader(title="CVAT XML", precedence=60, suffixes=(".xml",), claims=claims, collect=collect),
)
