"""What several writers of labels need."""

import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np

from detr.structures.split import Annotations, Split
from detr.tasks.keypoints import skeletons_of
from detr.tasks.keypoints.skeleton import Skeleton
from detr.tasks.masks.polygons import NO_OUTLINE, one_polygon_within

_FOUR_CORNERS = 5  # rows of an outline, which is then the rotated box itself
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def polygons(objects: Annotations, size: Sequence[int]) -> list[np.ndarray]:
    """One for each object: its outline, or else its rotated box, or no points."""
    outlines = objects.by_task["masks"].each() if "masks" in objects.by_task else [NO_OUTLINE] * len(objects)
    return [
        corners if len(corners) and len(outline) <= _FOUR_CORNERS else one_polygon_within(outline, size)
        for outline, corners in zip(outlines, rotated_boxes(objects), strict=True)
    ]


def rotated_boxes(objects: Annotations) -> list[np.ndarray]:
    """The corners of each, or no points."""
    if objects.corners is None:
        return [NO_OUTLINE] * len(objects)
    return [corners if np.isfinite(corners).all() else NO_OUTLINE for corners in objects.corners]


def with_one_skeleton_a_class(splits: Sequence[Split]) -> tuple[list[Split], list[Skeleton]]:
    """The splits, which have keypoints only if any class has; and each class's skeleton."""
    skeletons, arranged = skeletons_of(splits), []
    for split in splits:
        by_task = dict(split.annotations.by_task)
        if (poses := by_task.pop("keypoints", None)) is not None and any(skeletons):
            by_task["keypoints"] = poses.arranged(skeletons, split.labels)
        arranged.append(replace(split, annotations=replace(split.annotations, by_task=by_task)))
    return arranged, skeletons


def xml_text(element: ElementTree.Element) -> str:
    ElementTree.indent(element)
    return _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(element, "unicode")) + "\n"
