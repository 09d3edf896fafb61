"""Thresholds that meet a user's target on further images too, and not just on these.

A target counts as met where the lower end of the 95% interval meets it. The interval is Clopper and Pearson's, on the
effective sample size (Korn and Graubard, 1998): the objects of one image tend to be found or missed together.
That size is halved, since the next set of images has as much luck of its own as this one.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import beta

from detr.evaluation.matching import ANY_SIZE, HIT, IGNORED, Matches

_TAIL = 0.025
_SAMPLES = 2  # this one and the next
_MOST_CANDIDATES = 600


@dataclass(frozen=True)
class Target:
    kind: Literal["precision", "recall", "counts"]
    least: float = 0.0  # of the precision or the recall


@dataclass(frozen=True, kw_only=True)
class Choice:
    """A class's threshold, and how it does on the split at IoU 0.5."""

    threshold: float
    reached: bool
    boxes: int
    precision: float | None
    precision_interval: tuple[float, float]
    recall: float | None
    recall_interval: tuple[float, float]
    mean_error: float  # of the count on an image
    bias: float


def choose_for(matches: Matches, target: Target, own: np.ndarray) -> dict[str, Choice]:
    """For each class of the split. One of which nothing is found keeps its threshold in `own`."""
    split, wanted = matches.split, matches.wanted[ANY_SIZE]
    images, choices = split.box_images(), {}
    for label, (name, rows) in enumerate(zip(split.classes.names, matches.class_rows(), strict=True)):
        outcomes = matches.outcomes[ANY_SIZE, 0, rows]
        table, is_hit = matches.table[rows][outcomes != IGNORED], outcomes[outcomes != IGNORED] == HIT
        boxes = np.bincount(images[wanted & (split.labels == label)], minlength=len(split))
        candidates = _candidates(table.scores, is_hit, target) if is_hit.any() else own[label : label + 1]
        shown, hits = (
            _reaching(candidates, table.scores[kept], table.images[kept], len(split))
            for kept in (np.ones_like(is_hit), is_hit)
        )
        precision, recall = interval(hits, shown), interval(hits, np.broadcast_to(boxes, hits.shape))
        errors = np.abs(shown - boxes).sum(1)
        if target.kind == "counts":
            chosen, reached = _middle_of_least(errors), bool(is_hit.any())
        else:
            lowest = (precision if target.kind == "precision" else recall)[:, 0]
            enough = np.flatnonzero(lowest >= target.least)
            reached = bool(is_hit.any() and len(enough))
            chosen = int(enough[-1 if target.kind == "precision" else 0] if reached else lowest.argmax())
        right, found = int(hits[chosen].sum()), int(shown[chosen].sum())
        choices[name] = Choice(
            threshold=float(candidates[chosen]),
            reached=reached,
            boxes=int(boxes.sum()),
            precision=right / found if found else None,
            precision_interval=tuple(precision[chosen].tolist()),
            recall=right / int(boxes.sum()) if boxes.any() else None,
            recall_interval=tuple(recall[chosen].tolist()),
            mean_error=float(errors[chosen] / len(split)),
            bias=float((shown[chosen] - boxes).mean()),
        )
    return choices


def fewest_for(least: float) -> int:
    """How many cases it takes to show this share, if every one goes well."""
    return int(np.ceil(_SAMPLES * np.log(_TAIL) / np.log(least)))


def interval(good: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """(K, 2) on the share of good cases in another such sample, from their numbers (K, images)."""
    total = tried.sum(1).astype(float)
    share = good.sum(1) / total.clip(1)
    scatter = ((good - share[:, None] * tried) ** 2).sum(1)
    independent = total * share * (1 - share)
    size = total / np.divide(scatter, independent, out=np.ones_like(total), where=independent > 0).clip(1)
    yes, no = share * size / _SAMPLES, (1 - share) * size / _SAMPLES
    low, high = beta.ppf(_TAIL, yes, no + 1), beta.ppf(1 - _TAIL, yes + 1, no)
    return np.column_stack([np.where(yes > 0, low, 0), np.where(no > 0, high, 1)])


def _candidates(scores: np.ndarray, is_hit: np.ndarray, target: Target) -> np.ndarray:
    """Falling thresholds, each halfway between two scores, so that another device's rounding keeps the same ones."""
    # A false detection can mend a count, but never a precision or a recall.
    ends = scores[: 3 * is_hit.sum() + 10] if target.kind == "counts" else scores[is_hit]
    ends, distinct = np.unique(ends), np.unique(np.append(scores, 0))
    ends = ends[np.linspace(0, len(ends) - 1, min(len(ends), _MOST_CANDIDATES)).round().astype(int)]
    return ((ends + distinct[(np.searchsorted(distinct, ends) - 1).clip(0)]) / 2)[::-1]


def _reaching(thresholds: np.ndarray, scores: np.ndarray, images: np.ndarray, count: int) -> np.ndarray:
    """(K, images): how many of the scores reach each of the falling thresholds."""
    first = np.zeros((len(thresholds) + 1, count), np.int32)
    np.add.at(first, (np.searchsorted(-thresholds, -scores), images), 1)
    return first.cumsum(0)[:-1]


def _middle_of_least(errors: np.ndarray) -> int:
    """The very least is partly luck. So this is the median of those that are within its noise."""
    weights = np.exp((errors.min() - errors) / (0.5 * np.sqrt(errors.min()) + 1e-9)).cumsum()
    return int(np.searchsorted(weights, weights[-1] / 2))
