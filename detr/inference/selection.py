"""Which of a model's detections the user gets."""

from collections.abc import Sequence

import numpy as np
import torch
from torchvision.ops import batched_nms

from detr.evaluation.neighbours import overlapping
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import Detections, corners_to_xywh
from detr.structures.settings import InferenceSettings, Threshold, overruled

FAINTEST = 0.5  # of its threshold: a lower score is neither a cause for doubt nor a sign of a tracked object
_SUPPRESSED_AT_ONCE = 2000  # torchvision's NMS compares each box with every other


def least_scores(
    settings: InferenceSettings, threshold: Threshold = None, names: Sequence[str] | str | None = None
) -> np.ndarray:
    """(classes,) the score that a detection needs: infinite for a class that is not among `names`."""
    return least_among(settings.classes, settings.thresholds(), threshold, names)


def least_among(
    classes: Classes, own: Sequence[float], threshold: Threshold, names: Sequence[str] | str | None
) -> np.ndarray:
    least = np.array(overruled(own, classes, threshold), float)
    if names is not None:
        chosen = list(map(classes.label_of, [names] if isinstance(names, str) else names))
        least[~np.isin(np.arange(len(least)), chosen)] = np.inf
    return least


def wanted(classes: Classes, least: np.ndarray) -> dict[str, float]:
    """`least_scores` by name, of the classes that can reach theirs."""
    pairs = zip(classes.names, least.tolist(), strict=True)
    return {name: score for name, score in pairs if name != UNUSED and np.isfinite(score)}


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
