"""A full evaluation: the figures, how sure they are, and why they are not higher."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from detr.console import log, show_table
from detr.evaluation.bootstrap import ap_interval
from detr.evaluation.causes import Cost, costs
from detr.evaluation.confusion import Confusion, confusion_at
from detr.evaluation.matching import match
from detr.evaluation.metrics import ClassMetrics, Metrics, points, summarise
from detr.structures.detections import DetectionTable
from detr.structures.split import Split

CLASS_HEADINGS = ("class", "boxes", "AP", "AP50", "precision", "recall", "F1", "threshold")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """`evaluation["AP"]` is any entry of `to_dict()`, which is what `detr eval --json` writes."""

    split: Split
    metrics: Metrics
    interval: tuple[float, float] | None  # 95%, on AP
    causes: dict[str, Cost]
    confusion: Confusion

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.metrics.figures,
            "AP_interval": list(self.interval) if self.interval else None,
            "split": self.split.name,
            "images": len(self.split),
            "causes": {cause: asdict(cost) for cause, cost in self.causes.items()},
            **self.metrics.to_dict(),
        }

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __repr__(self) -> str:
        return f"Evaluation({self.headline()})"

    def headline(self) -> str:
        interval = f" (95% interval {' to '.join(map(points, self.interval))})" if self.interval else ""
        return f"AP {points(self['AP'])}{interval} on the {len(self.split):,} images of {self.split.name}"

    def show(self) -> None:
        if not self.causes:
            return
        rows = [class_cells(name, row) for name, row in self.metrics.per_class.items() if row.boxes]
        show_table(
            CLASS_HEADINGS, rows, "Precision, recall and F1 at IoU 0.5 and each class's best threshold"
        )
        rows = [[cause.replace("_", " "), points(cost.AP50)] for cause, cost in self.causes.items()]
        show_table(("cause", "AP50 lost"), rows)
        self.metrics.show()
        log.info("%s.", self.headline())


def class_cells(name: str, row: ClassMetrics) -> list[str]:
    """One line under `CLASS_HEADINGS`."""
    figures = map(points, (row.AP, row.AP50, row.precision, row.recall, row.f1))
    return [name, f"{row.boxes:,}", *figures, "-" if row.threshold is None else f"{row.threshold:.3f}"]


def analyse(split: Split, table: DetectionTable, *, max_detections: int = 100) -> Evaluation:
    matches = match(split, table, max_detections)
    metrics = summarise(matches, max_detections)
    ap = metrics.figures["AP"]
    confusion = confusion_at(matches, 0.5 if metrics.threshold is None else metrics.threshold)
    if ap is None:
        return Evaluation(split, metrics, None, {}, confusion)
    return Evaluation(split, metrics, ap_interval(matches, ap), costs(matches), confusion)


def warn_of_dense_images(split: Split, max_detections: int) -> None:
    """Say so if the detection limit keeps even a perfect model from finding every box."""
    groups = (split.box_images() * len(split.classes) + split.labels)[~split.crowd]
    groups, counts = np.unique(groups, return_counts=True)
    if counts.max(initial=0) > max_detections:
        image, label = divmod(int(groups[counts.argmax()]), len(split.classes))
        log.warning(
            "%s has %d boxes of %s, but only %d detections of a class count on one image, which lowers AP. "
            "To count them all, evaluate with --max-detections %d or more.",
            *(split.path(image).name, counts.max(), split.classes.names[label], max_detections, counts.max()),
        )
