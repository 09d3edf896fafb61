"""How far AP would move on another sample of as many images."""

import numpy as np
from scipy.sparse import csr_array

from detr.errors import some_of
from detr.evaluation.curves import RECALLS
from detr.evaluation.matching import ANY_SIZE, FALSE, HIT, IGNORED, IOUS, Matches
from detr.structures.split import Split

_FEWEST_IMAGES = 5  # with fewer that have boxes, resamples are too alike to show the spread
_ENOUGH_IMAGES, _ENOUGH_BOXES, _ENOUGH_OF_A_CLASS = 30, 100, 10
_CELLS_AT_ONCE = 2**20  # a class's boxes times the resamples


def why_rough(split: Split) -> str | None:
    """A sentence that says which figures of the split rest on too few images or boxes; None if none does."""
    counts, images = split.class_counts(), np.count_nonzero(split.box_counts())
    if images and (images < _ENOUGH_IMAGES or counts.sum() < _ENOUGH_BOXES):
        return (
            f"These figures mean little: {split.name} has {counts.sum():,} box{'es' * int(counts.sum() > 1)} "
            f"on {images} image{'s' * int(images > 1)}, and other images could score very differently. "
            f"Score on at least {_ENOUGH_IMAGES} images with {_ENOUGH_BOXES} boxes."
        )
    rare = [
        split.classes.names[label] for label in np.flatnonzero((counts > 0) & (counts < _ENOUGH_OF_A_CLASS))
    ]
    if not rare:
        return None
    return (
        f"The figures of a class with fewer than {_ENOUGH_OF_A_CLASS} boxes mean little, yet weigh in AP as much "
        f"as any other's. In {split.name} that is {len(rare)} of {np.count_nonzero(counts)}: {some_of(rare)}."
    )


def bootstrap(matches: Matches) -> np.ndarray | None:
    """(R,) the AP on resamples of the images, which are the same for every model. None for too few images."""
    split = matches.split
    if np.count_nonzero(split.box_counts()) < _FEWEST_IMAGES:
        return None
    resamples = 1000 if len(split.labels) < 5000 else 200
    random, images = np.random.default_rng(0), len(split)
    copies = [np.bincount(random.integers(images, size=images), minlength=images) for _ in range(resamples)]
    parts = min(resamples, 1 + resamples * split.class_counts().max() // _CELLS_AT_ONCE)
    return np.concatenate([resampled_ap(matches, part.T) for part in np.array_split(copies, parts)])


def interval_around(value: float, resampled: np.ndarray, least: float = 0.0) -> tuple[float, float]:
    """95%. Only the spread is used: a resample has fewer distinct detections to rank, which raises its AP."""
    reach = 1.96 * float(np.nanstd(resampled, ddof=1))
    return max(least, value - reach), min(1.0, value + reach)


def resampled_ap(matches: Matches, copies: np.ndarray) -> np.ndarray:
    """(R,) the AP of each resample, in which image `i` occurs `copies[i, r]` times. NaN if it has no box.

    Images are matched one by one, so a resample only changes how often each outcome counts.
    """
    split, copies = matches.split, copies.astype(np.float64, order="C")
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
