"""Which boxes of one picture overlap, without comparing each with every other. Boxes are x, y, width, height."""

from collections.abc import Callable, Iterator

import numpy as np
from pycocotools.mask import iou as iou_of

from detr.structures import quadrilaterals
from detr.structures.detections import corners_to_xywh, xywh_to_corners

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each pair: its row on one side, its row on the other, and the IoU."""

_PAIRS_AT_ONCE = 2**15


def overlapping(
    boxes: np.ndarray,
    others: np.ndarray,
    least: float = 0.0,
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Pairs:
    """The pairs whose IoU is above 0 and at least `least`, ordered by the first row and then the second.

    `measure` takes some rows of each side, and gives their matrix of overlaps in place of the boxes' IoU.
    """
    parts = []
    for rows, near in _neighbourhoods(boxes, others):
        ious = measure(rows, near) if measure else iou_of(boxes[rows], others[near], [0] * len(near))
        row, column = np.nonzero(ious >= least if least else ious > 0)
        parts.append((rows[row], near[column], ious[row, column]))
    if len(parts) == 1:
        return parts[0]
    first, second, ious = joined(parts)
    order = np.lexsort((second, first))
    return first[order], second[order], ious[order]


def overlapping_corners(
    corners: np.ndarray, others: np.ndarray, least: float, within: np.ndarray | None = None
) -> Pairs:
    """Likewise for rotated boxes, or their parts `within` one more."""
    ours, theirs = (corners_to_xywh(quadrilaterals.bounds(each)) for each in (corners, others))
    return overlapping(
        ours,
        theirs,
        least,
        lambda rows, near: quadrilaterals.ious(corners[rows], others[near], within=within),
    )


def joined(parts: list[Pairs]) -> Pairs:
    none = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
    first, second, ious = map(np.concatenate, zip(none, *parts, strict=True))
    return first, second, ious


def best_of_each(owners: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """For each distinct owner, the place of its item with the most merit; of equal ones, the first."""
    order = np.argsort(-merits, kind="stable")
    return order[np.unique(owners[order], return_index=True)[1]]


def _neighbourhoods(boxes: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The leaves of a k-d tree over the corners of `boxes`, each with the `others` that reach into its hull."""
    corners, other_corners = xywh_to_corners(boxes), xywh_to_corners(others)
    pending = [(np.arange(len(boxes)), np.arange(len(others)))]
    while pending:
        rows, near = pending.pop()
        if len(rows) * len(near) <= _PAIRS_AT_ONCE or len(rows) == 1:
            if len(rows) and len(near):
                yield rows, near
            continue
        own, theirs = corners[rows], other_corners[near]
        order = np.argpartition(own[:, own.std(0).argmax()], len(rows) // 2)
        for half in np.split(order, [len(rows) // 2]):
            low, high = own[half, :2].min(0), own[half, 2:].max(0)
            reaching = ((theirs[:, :2] <= high) & (theirs[:, 2:] >= low)).all(1)
            pending.append((np.sort(rows[half]), near[reaching]))
