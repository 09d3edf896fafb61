"""The twelve COCO figures, and those of each class."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from detr.evaluation.curves import RECALLS, best_f1, precision_curve
from detr.evaluation.matching import ANY_SIZE, HIT, IOUS, LARGE, MEDIUM, SIZES, SMALL, Matches, match
from detr.evaluation.thresholds import choose_thresholds
from detr.structures.detections import DetectionTable
from detr.structures.split import Split
from detr.tasks import BOXES, Task, tasks_named

COCO_CAP = BOXES.cap
_VISIBLE = 0.0005  # half the last digit of a figure in points


@dataclass(frozen=True)
class ClassMetrics:
    """Precision, recall and F1 are at IoU 0.5 and `threshold`, the score with the best F1, whatever the cap."""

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
    max_detections: int  # the cap on the figures and on each class's AP; AR100 is the recall at it
    # The rest is of every detection.
    threshold: float | None  # for predicting: that of the classes without one of their own
    class_thresholds: dict[str, float]
    curves: dict[str, np.ndarray]  # for each class with boxes, (IoUs, recalls) its precision

    @property
    def uncapped_ap(self) -> float | None:
        return _mean(np.array(list(self.curves.values())))

    @property
    def cap_matters(self) -> bool:
        return abs((self.uncapped_ap or 0) - (self.figures["AP"] or 0)) >= _VISIBLE

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.figures,
            "max_detections": self.max_detections,
            "AP_uncapped": self.uncapped_ap,
            "threshold": self.threshold,
            "per_class": {name: asdict(row) for name, row in self.per_class.items()},
        }

    def headings(self) -> list[str]:
        return headings_of(self.figures, self.max_detections)

    def cap_note(self) -> str:
        """To follow the figures: their cap unless it is COCO's and changes nothing, and the AP without it."""
        if self.cap_matters:
            return f" ({counting(self.max_detections)}; with all, AP {points(self.uncapped_ap)})"
        return "" if self.max_detections == COCO_CAP else f" ({counting(self.max_detections)})"


def headings_of(keys: Iterable[str], max_detections: int) -> list[str]:
    return [f"AR{max_detections}" if key == "AR100" else key for key in keys]


def counting(max_detections: int) -> str:
    return f"counting up to {max_detections:,} detections of a class on an image"


def points(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def cap_for(split: Split, task: Task = BOXES) -> int:
    """COCO's, while that lets every box be found. Otherwise a power of ten with room for two false detections a box.

    It follows from the labels alone, so that all models are scored alike on a split.
    """
    groups = (split.box_images() * len(split.classes) + split.labels)[~split.crowd]
    most = int(np.unique(groups, return_counts=True)[1].max(initial=0))
    return task.cap if most <= task.cap else 10 ** len(str(3 * most))


def score(split: Split, table: DetectionTable, *, max_detections: int | None = None) -> Metrics:
    """Score detections against the boxes of their split, as pycocotools does at the same cap."""
    return summarise(match(split, table), max_detections)


def score_shapes(
    split: Split, table: DetectionTable, *, max_detections: int | None = None
) -> dict[str, Metrics]:
    """Likewise for each further task of which both the detections and the split have shapes."""
    return {
        task.name: summarise(match(split, table, task), max_detections or cap_for(split, task))
        for task in tasks_named(table.by_task)
        if split.labelled(task.name).any()
    }


def summarise(matches: Matches, max_detections: int | None) -> Metrics:
    classes, cap = matches.split.classes, max_detections or cap_for(matches.split)
    counts = np.stack([matches.box_counts(size) for size in range(len(SIZES))])
    capped = matches.capped(cap)
    precision = np.stack([_precision(capped, size) for size in range(len(SIZES))])
    uncapped = precision[ANY_SIZE] if capped is matches else _precision(matches, ANY_SIZE)

    def recall(size: int, limit: int = cap) -> float | None:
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
        "AR10": recall(ANY_SIZE, min(10, cap)),
        "AR100": recall(ANY_SIZE),
        "ARs": recall(SMALL),
        "ARm": recall(MEDIUM),
        "ARl": recall(LARGE),
    }

    scores, outcomes = matches.table.scores, matches.outcomes[ANY_SIZE, 0]
    per_class, curves = {}, {}
    for label, (name, rows) in enumerate(zip(classes.names, matches.class_rows(), strict=True)):
        boxes, curve = int(counts[ANY_SIZE, label]), precision[ANY_SIZE, label]
        point = best_f1(scores[rows], outcomes[rows], boxes)
        at_best = asdict(point) if point else {"recall": 0.0, "f1": 0.0} if boxes else {}
        per_class[name] = ClassMetrics(
            int(classes.ids[label]), boxes, _mean(curve), _mean(curve[0]), **at_best
        )
        if boxes:
            curves[name] = uncapped[label].copy()
    return Metrics(figures, per_class, cap, *choose_thresholds(matches), curves)


def _precision(matches: Matches, size: int) -> np.ndarray:
    """(classes, IoUs, recalls). NaN stands for a class with no box of that size, which is left out of every mean."""
    counts, class_rows = matches.box_counts(size), matches.class_rows()
    precision = np.full((len(counts), len(IOUS), len(RECALLS)), np.nan)
    for label in np.flatnonzero(counts):
        for iou, outcomes in enumerate(matches.outcomes[size, :, class_rows[label]]):
            precision[label, iou] = precision_curve(outcomes, counts[label])
    return precision


def _mean(values: np.ndarray) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None
