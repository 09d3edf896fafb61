"""CVAT's own XML, "CVAT for images 1.1": one file for a task or a whole project."""

import html
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from detr.data.formats.collector import Collector, Shape, collecting_reader, file_by_file
from detr.data.formats.shapes import (
    around,
    around_ellipse,
    around_points,
    between,
    outline_of_ellipse,
    outline_of_segmentation,
    rotated,
    turned,
)
from detr.data.formats.text import MAX_TEXT_BYTES, coordinate, is_set, number, peek
from detr.data.formats.xml_text import elements, text_of
from detr.errors import InputError
from detr.tasks.keypoints.poses import HIDDEN, UNLABELLED, VISIBLE
from detr.tasks.masks.polygons import outline_of

_ROOT = re.compile(rb"<(\w+:)?annotations[\s>/]", re.IGNORECASE)
_ATTRIBUTE = re.compile(r'data-([\w-]+)="([^"]*)"')
_BOXED_TYPES = ("", "any", "rectangle", "polygon", "ellipse", "mask")


def claims(path: Path) -> bool:
    return bool(_ROOT.search(peek(path, 2**14)))


def collect(path: Path, collector: Collector) -> None:
    for element in elements(path, MAX_TEXT_BYTES):
        if element.tag == "label" and text_of(element, "name"):
            if text_of(element, "type") in _BOXED_TYPES and not text_of(element, "parent"):
                collector.label(text_of(element, "name"))
            collector.links += _links(text_of(element, "svg"))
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
    collector.points_are_in_order |= element.find("skeleton") is not None
    # A tag describes the whole image.
    collector.shapes(image, (_shape(each, path) for each in element if each.tag != "tag"))


def _links(drawing: str) -> list[tuple[str, str]]:
    """A skeleton's label holds a picture of it in SVG."""
    tags = [dict(_ATTRIBUTE.findall(tag)) for tag in drawing.split("<")]
    names = {tag["node-id"]: html.unescape(tag.get("label-name", "")) for tag in tags if "node-id" in tag}
    ends = [(tag.get("node-from"), tag.get("node-to")) for tag in tags]
    return [(names[a], names[b]) for a, b in ends if a in names and b in names]


def _shape(element: Element, path: Path) -> Shape:
    group = element.get("group_id", "").strip()
    shape = Shape(element.get("label"), None, element.tag, group=None if group in ("", "0") else group)
    if element.tag == "skeleton":
        points = {each.get("label", ""): _keypoint(each) for each in element.iter("points")}
        has_any = any(flag for _, _, flag in points.values())
        return shape._replace(box=around_points(list(points.values())) if has_any else None, points=points)
    if element.tag == "points" and ";" not in element.get("points", "").strip("; "):
        return shape._replace(points={str(shape.name): _keypoint(element)})
    return _enclosing(shape, element, path)


def _keypoint(element: Element) -> tuple[float, float, int]:
    x, _, y = element.get("points", "").strip("; ").partition(",")
    flag = (
        UNLABELLED
        if is_set(element.get("outside"))
        else HIDDEN
        if is_set(element.get("occluded"))
        else VISIBLE
    )
    return number(x), number(y), flag


def _enclosing(shape: Shape, element: Element, path: Path) -> Shape:
    def numbers(*names: str) -> tuple[float, ...]:
        return tuple(
            coordinate(element.get(name) or ("0" if name == "rotation" else ""), path) for name in names
        )

    match element.tag:
        case "box":
            *corners, rotation = numbers("xtl", "ytl", "xbr", "ybr", "rotation")
            box = between(*corners)
            return shape._replace(
                box=turned(box, rotation), rotated=rotated(box, rotation) if rotation else None
            )
        case "polygon":
            points = re.split("[,;]", element.get("points", "").strip("; "))
            return shape._replace(box=around(points), outline=outline_of([points]))
        case "ellipse":
            ellipse = numbers("cx", "cy", "rx", "ry", "rotation")
            return shape._replace(box=around_ellipse(*ellipse), outline=outline_of_ellipse(*ellipse))
        case "mask":  # its runs go row by row through its box, and so are COCO's of its transpose
            box = numbers("left", "top", "width", "height")
            rle = {"size": list(box[2:]), "counts": element.get("rle", "").split(",")}
            return shape._replace(box=box, outline=outline_of_segmentation(rle)[:, ::-1] + box[:2])
    return shape


READERS = (
    collecting_reader(
        title="CVAT XML", precedence=60, suffixes=(".xml",), claims=claims, collect=file_by_file(collect)
    ),
)
