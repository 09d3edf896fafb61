"""What a user would see at given score thresholds: which detections are right, and what is taken for what."""

from dataclasses import dataclass

import numpy as np

from detr.evaluation.curves import OperatingPoint
from detr.evaluation.matching import ANY_SIZE, IGNORED, IOUS, Matches, overlaps
from detr.structures.detections import DetectionTable
from detr.structures.split import Split


@dataclass(frozen=True, eq=False)
class Confusion:
    split: Split
    thresholds: np.ndarray  # (classes,)
    shown: DetectionTable  # those that reach theirs, less those on a crowd
    right: np.ndarray  # (D,) bool: a hit at IoU 0.5
    missed: np.ndarray  # (M,) bool: a box without a hit
    cells: np.ndarray  # (K, 3): true label, predicted label and count, most first. Label -1 is nothing.

    def operating_point(self, label: int) -> OperatingPoint:
        """With no detection, the precision is 0."""
        right = self.right[self.shown.labels == label]
        hits, misses = int(right.sum()), int(self.missed[self.split.labels == label].sum())
        return OperatingPoint(
            threshold=float(self.thresholds[label]),
            precision=hits / max(1, len(right)),
            recall=hits / max(1, hits + misses),
            f1=2 * hits / max(1, len(right) + hits + misses),
        )

    def worst_images(self, count: int) -> list[tuple[int, int, int]]:
        """The image, its missed boxes and its false detections, for those with the most of both together."""
        missed = np.bincount(self.split.box_images()[self.missed], minlength=len(self.split))
        false = np.bincount(self.shown.images[~self.right], minlength=len(self.split))
        worst = np.argsort(-(missed + false), kind="stable")[:count]
        return [(int(i), int(missed[i]), int(false[i])) for i in worst if missed[i] + false[i]]


def confusion_at(matches: Matches, thresholds: np.ndarray) -> Confusion:
    """A false detection counts as a confusion where it covers a missed box of another class."""
    split = matches.split
    rows = (matches.table.scores >= thresholds[matches.table.labels]) & (
        matches.outcomes[ANY_SIZE, 0] != IGNORED
    )
    shown, partners = matches.table[rows], matches.found[rows]
    right = partners >= 0
    missed = matches.wanted[ANY_SIZE].copy()
    missed[partners[right]] = False

    alone = missed.copy()
    detections, boxes, ious = overlaps(split, shown, least=IOUS[0])
    for pair in np.lexsort((-ious, -shown.scores[detections])):
        if partners[detections[pair]] < 0 and alone[boxes[pair]]:
            partners[detections[pair]], alone[boxes[pair]] = boxes[pair], False

    truth = np.concatenate([np.append(split.labels, -1)[partners], split.labels[alone]])
    predicted = np.concatenate([shown.labels, np.full(alone.sum(), -1)])
    pairs, counts = np.unique(np.column_stack([truth, predicted]), axis=0, return_counts=True)
    cells = np.column_stack([pairs, counts])[np.argsort(-counts, kind="stable")]
    return Confusion(split, thresholds, shown, right, missed, cells)
