"""How far AP would move on another sample of as many images."""

import numpy as np
from scipy.sparse import csr_array

from detr.evaluation.curves import RECALLS
from detr.evaluation.matching import ANY_SIZE, FALSE, HIT, IGNORED, IOUS, Matches

_FEWEST_IMAGES = 5  # with fewer that have boxes, resamples are too alike to show the spread


def bootstrap(matches: Matches) -> np.ndarray | None:
    """(R,) the AP on resamples of the images, which are the same for every model. None for too few images."""
    split = matches.split
    if np.count_nonzero(split.box_counts()) < _FEWEST_IMAGES:
        return None
    resamples = 1000 if len(split.labels) < 5000 else 200
    random, images = np.random.default_rng(0), len(split)
    copies = [np.bincount(random.integers(images, size=images), minlength=images) for _ in range(resamples)]
    return resampled_ap(matches, np.stack(copies, axis=1))


def interval_around(value: float, resampled: np.ndarray, least: float = 0.0) -> tuple[float, float]:
    """95%. Only the spread is used: a resample has fewer distinct detections to rank, which raises its AP."""
    reach = 1.96 * float(np.nanstd(resampled, ddof=1))
    return max(least, value - reach), min(1.0, value + reach)


def resampled_ap(matches: Matches, copies: np.ndarray) -> np.ndarray:
    """(R,) the AP of each resample, in which image `i` occurs `copies[i, r]` times. NaN if it has no box.

    Images are matched one by one, so a resample only changes how often each outcome counts.
    """
    split, copies = matches.split, copies.astype(np.float64)
    wanted = matches.wanted[ANY_SIZE]
    boxes = _sum_by(split.labels[wanted], split.box_images()[wanted], len(split.classes), copies)
    total = np.zeros(copies.shape[1])
    for label, rows in enumerate(matches.class_rows()):
        outcomes, images = matches.outcomes[ANY_SIZE, :, rows], matches.table.images[rows]
        # Most detections are false at every IoU. They matter only as a count before each of the others.
        events = np.flatnonzero((outcomes != FALSE).any(0))
        runs = np.searchsorted(events, np.arange(len(images)))
        seen = _sum_by(runs, images, len(events) + 1, copies).cumsum(0)[:-1]
        weights = copies[images[events]]
        for at_iou in outcomes[:, events]:
            hit, ignored = at_iou == HIT, at_iou == IGNORED
            skipped = np.vstack([np.zeros_like(total), weights[ignored].cumsum(0)])[ignored.cumsum()[hit]]
            total += _area(weights[hit].cumsum(0), seen[hit] - skipped, np.maximum(boxes[label], 1))
    classes = np.count_nonzero(boxes, axis=0)
    return total / len(IOUS) / np.where(classes, classes, np.nan)


def _sum_by(groups: np.ndarray, images: np.ndarray, count: int, copies: np.ndarray) -> np.ndarray:
    """(count, R) how many items of each group each resample has, given each item's image."""
    return csr_array((np.ones(len(groups)), (groups, images)), shape=(count, len(copies))) @ copies


def _area(hits: np.ndarray, counted: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(R,) the AP, from the (H, R) running counts of hits and of detections at each hit."""
    envelope = np.maximum.accumulate((hits / np.maximum(counted, 1))[::-1])[::-1]
    reached = np.searchsorted(RECALLS, hits / boxes, side="right")
    return (envelope * np.diff(reached, axis=0, prepend=0)).sum(0) / len(RECALLS)
