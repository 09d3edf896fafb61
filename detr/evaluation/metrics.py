"""The twelve COCO figures, and those of each class."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from detr.console import show_table
from detr.evaluation.curves import RECALLS, best_f1, precision_curve
from detr.evaluation.matching import ANY_SIZE, HIT, IOUS, LARGE, MEDIUM, SIZES, SMALL, Matches, match
from detr.structures.detections import DetectionTable
from detr.structures.split import Split

_BOXES_FOR_OWN_THRESHOLD = 10  # a threshold fitted to fewer boxes is mostly noise


@dataclass(frozen=True)
class ClassMetrics:
    """Precision, recall and F1 are at IoU 0.5 and `threshold`, the score with the best F1."""

    id: int
    boxes: int
    AP: float | None = None
    AP50: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    threshold: float | None = None


@dataclass(frozen=True, eq=False)
class Metrics:
    figures: dict[str, float | None]  # AP, AP50, AP75, APs, APm, APl, AR1, AR10, AR100, ARs, ARm, ARl
    per_class: dict[str, ClassMetrics]
    threshold: float | None  # the one score threshold with the best F1 over all classes
    max_detections: int  # for each class on each image; AR100 is the recall at this limit
    curves: dict[str, np.ndarray]  # for each class with boxes, (IoUs, recalls) its precision

    @property
    def class_thresholds(self) -> dict[str, float]:
        """The thresholds of the classes that have boxes enough to be trusted with their own."""
        return {
            name: row.threshold
            for name, row in self.per_class.items()
            if row.threshold is not None and row.boxes >= _BOXES_FOR_OWN_THRESHOLD
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.figures,
            "max_detections": self.max_detections,
            "threshold": self.threshold,
            "per_class": {name: asdict(row) for name, row in self.per_class.items()},
        }

    def headings(self) -> list[str]:
        return [f"AR{self.max_detections}" if key == "AR100" else key for key in self.figures]

    def show(self) -> None:
        """Print the twelve figures, in points."""
        show_table(self.headings(), [[points(value) for value in self.figures.values()]])


def points(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def score(split: Split, table: DetectionTable, *, max_detections: int = 100) -> Metrics:
    """Score detections against the boxes of their split, as pycocotools does."""
    return summarise(match(split, table, max_detections), max_detections)


def score_masks(split: Split, table: DetectionTable, *, max_detections: int = 100) -> Metrics | None:
    """Likewise for masks; or None, unless both the detections and the split have some."""
    if table.masks is None or not split.outlined().any():
        return None
    return summarise(match(split, table, max_detections, by_masks=True), max_detections)


def summarise(matches: Matches, max_detections: int) -> Metrics:
    classes, class_rows = matches.split.classes, matches.class_rows()
    counts = np.stack([matches.box_counts(size) for size in range(len(SIZES))])
    # NaN stands for a class with no box of that size, which is left out of every mean.
    precision = np.full((len(SIZES), len(classes), len(IOUS), len(RECALLS)), np.nan)
    for size, label in np.argwhere(counts):
        for iou, outcomes in enumerate(matches.outcomes[size, :, class_rows[label]]):
            precision[size, label, iou] = precision_curve(outcomes, counts[size, label])

    def recall(size: int, limit: int = max_detections) -> float | None:
        hits = np.nonzero(matches.outcomes[size] == HIT)[1]
        found = np.bincount(matches.table.labels[hits[matches.ranks[hits] < limit]], minlength=len(classes))
        return _mean(found / len(IOUS) / np.where(counts[size], counts[size], np.nan))

    figures = {
        "AP": _mean(precision[ANY_SIZE]),
        "AP50": _mean(precision[ANY_SIZE, :, 0]),
        "AP75": _mean(precision[ANY_SIZE, :, 5]),
        "APs": _mean(precision[SMALL]),
        "APm": _mean(precision[MEDIUM]),
        "APl": _mean(precision[LARGE]),
        "AR1": recall(ANY_SIZE, 1),
        "AR10": recall(ANY_SIZE, 10),
        "AR100": recall(ANY_SIZE),
        "ARs": recall(SMALL),
        "ARm": recall(MEDIUM),
        "ARl": recall(LARGE),
    }

    scores, outcomes = matches.table.scores, matches.outcomes[ANY_SIZE, 0]
    per_class, curves = {}, {}
    for label, (name, rows) in enumerate(zip(classes.names, class_rows, strict=True)):
        boxes, curve = int(counts[ANY_SIZE, label]), precision[ANY_SIZE, label]
        point = best_f1(scores[rows], outcomes[rows], boxes)
        at_best = asdict(point) if point else {"recall": 0.0, "f1": 0.0} if boxes else {}
        per_class[name] = ClassMetrics(
            int(classes.ids[label]), boxes, _mean(curve), _mean(curve[0]), **at_best
        )
        if boxes:
            curves[name] = curve.copy()

    order = np.argsort(-scores)
    overall = best_f1(scores[order], outcomes[order], counts[ANY_SIZE].sum())
    return Metrics(figures, per_class, overall.threshold if overall else None, max_detections, curves)


def _mean(values: np.ndarray) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None
