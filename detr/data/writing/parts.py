"""What several writers of labels need."""

import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np

from detr.structures.split import Annotations, Split
from detr.tasks.keypoints import Keypoints, skeletons_of
from detr.tasks.keypoints.skeleton import Skeleton
from detr.tasks.masks.polygons import NO_OUTLINE, one_polygon_within

_ROUNDING = 0.1  # pixels
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def polygons(objects: Annotations, size: Sequence[int]) -> list[np.ndarray]:
    """One for each object: its outline, or else its rotated box, or no points."""
    outlines = objects.by_task["masks"].each() if "masks" in objects.by_task else [NO_OUTLINE] * len(objects)
    return [
        corners if _is_all_of(corners, outline) else one_polygon_within(outline, size)
        for outline, corners in zip(outlines, rotated_boxes(objects), strict=True)
    ]


def _is_all_of(corners: np.ndarray, outline: np.ndarray) -> bool:
    """Whether the outline says no more than this rotated box does."""
    if not len(corners) or len(outline) not in (0, 5):
        return False
    return bool((np.abs(outline[:4, None] - corners).max(2).min(1) < _ROUNDING).all())


def rotated_boxes(objects: Annotations) -> list[np.ndarray]:
    """The corners of each, or no points."""
    if objects.corners is None:
        return [NO_OUTLINE] * len(objects)
    return [corners if np.isfinite(corners).all() else NO_OUTLINE for corners in objects.corners]


def with_skeletons(splits: Sequence[Split]) -> tuple[list[Split], list[Skeleton]]:
    """The splits, which have keypoints only if any class has; and each class's skeleton."""
    if any(skeletons := skeletons_of(splits)):
        return Keypoints().unified(splits), skeletons
    return [
        replace(each, annotations=each.annotations.for_tasks(("masks", "rotated"))) for each in splits
    ], skeletons


def xml_text(element: ElementTree.Element) -> str:
    ElementTree.indent(element)
    return _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(element, "unicode")) + "\n"
