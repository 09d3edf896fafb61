"""Precision against recall, and the best place on that curve. Detections come best first."""

from dataclasses import dataclass

import numpy as np

from detr.evaluation.matching import HIT, IGNORED

RECALLS = np.linspace(0, 1, 101)


def precision_curve(outcomes: np.ndarray, boxes: int) -> np.ndarray:
    """(101,) the best precision at each of `RECALLS` or beyond. Its mean is the AP."""
    places = np.flatnonzero(outcomes[outcomes != IGNORED] == HIT) + 1
    hits = np.arange(1, len(places) + 1)
    envelope = np.maximum.accumulate((hits / places)[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(hits / boxes, RECALLS)]


@dataclass(frozen=True)
class OperatingPoint:
    """How the detections that score `threshold` or more do."""

    threshold: float
    precision: float
    recall: float
    f1: float


def best_f1(scores: np.ndarray, outcomes: np.ndarray, boxes: int) -> OperatingPoint | None:
    """The threshold with the best F1; None if nothing was found at any."""
    scores, hits = scores[outcomes != IGNORED], np.cumsum(outcomes[outcomes != IGNORED] == HIT)
    if not hits.any():
        return None
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + boxes)
    f1[:-1][scores[:-1] == scores[1:]] = 0  # no threshold parts equal scores
    last = int(f1.argmax())
    # Halfway to the next score, so that another device's rounding keeps the same detections.
    threshold = scores[last : last + 2].mean()
    return OperatingPoint(*map(float, (threshold, hits[last] / (last + 1), hits[last] / boxes, f1[last])))
