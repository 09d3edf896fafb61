"""What several writers of labels need."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

import numpy as np

from detr.structures.split import Annotations
from detr.tasks.masks.polygons import NO_OUTLINE, one_polygon_within

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def polygons(objects: Annotations, size: Sequence[int]) -> list[np.ndarray]:
    """One for each object, without points if it has no outline."""
    if "masks" not in objects.by_task:
        return [NO_OUTLINE] * len(objects)
    return [one_polygon_within(outline, size) for outline in objects.by_task["masks"].each()]


def xml_text(element: ElementTree.Element) -> str:
    ElementTree.indent(element)
    return _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(element, "unicode")) + "\n"
