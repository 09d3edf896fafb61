"""Which of a model's detections the user gets."""

from collections.abc import Sequence

import numpy as np
from pycocotools.mask import iou as box_iou

from detr.errors import InputError, did_you_mean
from detr.inference.backends import Backend
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import Detections, corners_to_xywh

DEFAULT_THRESHOLD = 0.5


def least_scores(backend: Backend, threshold: float | None, names: Sequence[str] | str | None) -> np.ndarray:
    """(classes,) the score that a detection needs: infinite for a class that is not among `names`."""
    if threshold is None:
        shared = DEFAULT_THRESHOLD if backend.threshold is None else backend.threshold
        least = np.array(
            [backend.class_thresholds.get(name, shared) for name in backend.classes.names], float
        )
    else:
        check_fraction("The threshold", threshold)
        least = np.full(len(backend.classes), float(threshold))
    if names is not None:
        chosen = [_label(name, backend.classes) for name in ([names] if isinstance(names, str) else names)]
        least[~np.isin(np.arange(len(least)), chosen)] = np.inf
    return least


def check_fraction(what: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{what} is {value:g}. Give a number from 0 to 1, such as 0.5.")


def suppress(found: Detections, iou: float) -> Detections:
    """Non-maximum suppression: drop what overlaps a better detection of its class by more than `iou`."""
    boxes, kept = corners_to_xywh(found.boxes), np.ones(len(found), bool)
    for row in range(len(found)):
        rivals = row + 1 + np.flatnonzero(kept[row + 1 :] & (found.labels[row + 1 :] == found.labels[row]))
        if kept[row] and len(rivals):
            kept[rivals] = box_iou(boxes[rivals], boxes[row : row + 1], [0])[:, 0] <= iou
    return found[kept]


def _label(name: str, classes: Classes) -> int:
    (label,) = Classes((str(name),), (0,)).labels_in(classes)
    if label < 0:
        known = [known for known in classes.names if known != UNUSED]
        hint = did_you_mean(str(name), known) or f" It has: {', '.join(known)}."
        raise InputError(f"The model has no class named {name}.{hint}")
    return label
