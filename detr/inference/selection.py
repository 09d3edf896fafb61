"""Which of a model's detections the user gets."""

from collections.abc import Sequence

import numpy as np

from detr.evaluation.neighbours import overlapping, overlapping_corners
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import Detections, corners_to_xywh
from detr.structures.settings import InferenceSettings, Threshold, overruled

FAINTEST = 0.5  # of its threshold: a lower score is neither a cause for doubt nor a sign of a tracked object
_SUPPRESSED_AT_ONCE = 2000  # all of them may overlap each other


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
        beaten, _ = _rivals(rest, better, iou)
        return Detections.join([better, suppress(rest[np.setdiff1d(np.arange(len(rest)), beaten)], iou)])
    winners, losers = _rivals(found, found, iou)
    winners, losers = winners[winners < losers], losers[winners < losers]
    kept, (rows, starts) = np.ones(len(found), bool), np.unique(winners, return_index=True)
    for row, beaten in zip(rows.tolist(), np.split(losers, starts[1:]), strict=False):
        if kept[row]:
            kept[beaten] = False
    return found[kept]


def _rivals(found: Detections, others: Detections, iou: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each pair of one class that overlaps by more than `iou`, in the order of the first."""
    if found.corners is None or others.corners is None:
        rows, rivals, ious = overlapping(corners_to_xywh(found.boxes), corners_to_xywh(others.boxes), iou)
    else:
        rows, rivals, ious = overlapping_corners(found.corners, others.corners, iou)
    close = (ious > iou) & (found.labels[rows] == others.labels[rivals])
    return rows[close], rivals[close]
