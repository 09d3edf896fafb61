"""Which of a model's detections the user gets."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torchvision.ops import batched_nms

from detr.errors import InputError, did_you_mean
from detr.evaluation.neighbours import overlapping
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import Detections, corners_to_xywh
from detr.structures.settings import InferenceSettings

_SUPPRESSED_AT_ONCE = 2000  # torchvision's NMS compares each box with every other


def least_scores(
    settings: InferenceSettings,
    threshold: float | Mapping[str, float] | None = None,
    names: Sequence[str] | str | None = None,
) -> np.ndarray:
    """(classes,) the score that a detection needs: infinite for a class that is not among `names`.

    A class that a dict of thresholds leaves out keeps the model's own.
    """
    if threshold is None or isinstance(threshold, Mapping):
        least = np.array(settings.thresholds(), float)
        for name, value in (threshold or {}).items():
            check_fraction(f"The threshold of {name}", value)
            least[_label(name, settings.classes)] = value
    else:
        check_fraction("The threshold", threshold)
        least = np.full(len(settings.classes), float(threshold))
    if names is not None:
        chosen = [_label(name, settings.classes) for name in ([names] if isinstance(names, str) else names)]
        least[~np.isin(np.arange(len(least)), chosen)] = np.inf
    return least


def check_fraction(what: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{what} is {value:g}. Give a number from 0 to 1, such as 0.5.")


def suppress(found: Detections, iou: float) -> Detections:
    """Non-maximum suppression: drop what overlaps a better detection of its class by more than `iou`."""
    if len(found) > _SUPPRESSED_AT_ONCE:
        better, rest = suppress(found[: len(found) // 2], iou), found[len(found) // 2 :]
        rows, rivals, ious = overlapping(corners_to_xywh(rest.boxes), corners_to_xywh(better.boxes), iou)
        beaten = rows[(ious > iou) & (rest.labels[rows] == better.labels[rivals])]
        return Detections.join([better, suppress(rest[np.setdiff1d(np.arange(len(rest)), beaten)], iou)])
    # Ranks stand in for the scores, so that of two tied detections the earlier wins. Double precision, since
    # batched_nms moves the classes' boxes far apart.
    ranks = torch.arange(len(found), 0, -1, dtype=torch.float64)
    kept = batched_nms(torch.tensor(found.boxes, dtype=torch.float64), ranks, torch.tensor(found.labels), iou)
    return found[kept.numpy()]


def _label(name: str, classes: Classes) -> int:
    (label,) = Classes((str(name),), (0,)).labels_in(classes)
    if label < 0:
        known = [known for known in classes.names if known != UNUSED]
        hint = did_you_mean(str(name), known) or f" It has: {', '.join(known)}."
        raise InputError(f"The model has no class named {name}.{hint}")
    return label
