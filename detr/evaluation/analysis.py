"""A full evaluation: the figures, how sure they are, and why they are not higher."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detr.evaluation.advice import advise
from detr.evaluation.bootstrap import bootstrap, interval_around, why_rough
from detr.evaluation.causes import Cost, costs
from detr.evaluation.confusion import Confusion, confusion_at
from detr.evaluation.counts import COUNT_HEADINGS, Counts
from detr.evaluation.matching import Matches, match
from detr.evaluation.metrics import Metrics, points, score_shapes, summarise
from detr.io.events import log, show_table
from detr.structures.detections import DetectionTable
from detr.structures.settings import DEFAULT_THRESHOLD, InferenceSettings, Threshold, overruled, thresholds_of
from detr.structures.split import Split
from detr.tasks import ShapeTask, tasks_named

CLASS_HEADINGS = ("class", "boxes", "AP", "AP50", "threshold", "precision", "recall", "F1", "best threshold")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation:
    """`evaluation["AP"]` is any entry of `to_dict()`, which is what `detr eval --json` writes."""

    split: Split
    matches: Matches  # of every detection
    metrics: Metrics
    resampled: np.ndarray | None  # the AP on each resample of the images
    causes: dict[str, Cost]
    confusion: Confusion
    counts: Counts
    model: InferenceSettings | None  # None for a results file
    is_overruled: bool  # whether the user gave thresholds
    by_task: dict[str, Metrics]  # of the further shapes that both the detections and the split have
    errors: dict[str, dict[str, Any]]  # of some of those: the `unit`, `median` and `mean`

    @property
    def interval(self) -> tuple[float, float] | None:
        """95%, on AP."""
        if self.resampled is None:
            return None
        return interval_around(self.metrics.figures["AP"] or 0, self.resampled)

    @cached_property
    def resampled_uncapped(self) -> np.ndarray | None:
        is_cut = (self.matches.ranks >= self.metrics.max_detections).any()
        return bootstrap(self.matches) if is_cut else self.resampled

    @property
    def thresholds_meant(self) -> str:
        if self.is_overruled:
            return "that were given"
        return "that predict uses" if self.model else "that a model with these detections would be saved with"

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.metrics.figures,
            "AP_interval": list(self.interval) if self.interval else None,
            "split": self.split.name,
            "images": len(self.split),
            "rough": why_rough(self.split),
            "causes": {cause: asdict(cost) for cause, cost in self.causes.items()},
            "counts": self.counts.to_dict(),
            **self.metrics.to_dict(),
        } | {
            task: metrics.to_dict() | ({"error": self.errors[task]} if task in self.errors else {})
            for task, metrics in self.by_task.items()
        }

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __repr__(self) -> str:
        return f"Evaluation({self.headline()})"

    def headline(self) -> str:
        interval = f" (95% interval {' to '.join(map(points, self.interval))})" if self.interval else ""
        shapes = "".join(
            f" and {task.singular} AP {points(own.figures['AP'])}" for task, own in self.shapes()
        )
        return f"AP {points(self['AP'])}{interval}{shapes} on the {len(self.split):,} images of {self.split.name}"

    def shapes(self) -> list[tuple[ShapeTask, Metrics]]:
        return [(task, self.by_task[task.name]) for task in tasks_named(self.by_task)]

    def remarks_on(self, task: ShapeTask) -> list[str]:
        remarks, cap = [], self.by_task[task.name].max_detections
        if cap != self.metrics.max_detections:
            remarks.append(
                f"The {task.singular} figures count up to {cap:,} detections of a class on an image."
            )
        if error := self.errors.get(task.name):
            remarks.append(
                f"Where the box is found, the {task.label}s are off by a median of {error['median']:.1f} "
                f"{error['unit']}, and a mean of {error['mean']:.1f}."
            )
        return remarks

    def show(self) -> None:
        if not self.causes:
            return
        title = f"Precision, recall and F1 at IoU 0.5 and the thresholds {self.thresholds_meant}"
        show_table(CLASS_HEADINGS, map(self.class_cells, self.metrics.curves), title)
        show_table(COUNT_HEADINGS, self.counts.rows(), "Objects on an image, at those thresholds")
        rows = [[cause.replace("_", " "), points(cost.AP50)] for cause, cost in self.causes.items()]
        show_table(("cause", "AP50 lost"), rows)
        for sentence in self.advice():
            log.info("%s", sentence)
        if self.by_task:
            scored = {"boxes": self.metrics, **self.by_task}
            show_table(
                ["", *self.metrics.headings()],
                [[name, *map(points, each.figures.values())] for name, each in scored.items()],
            )
            for remark in (remark for task, _ in self.shapes() for remark in self.remarks_on(task)):
                log.info("%s", remark)
        else:
            show_table(self.metrics.headings(), [list(map(points, self.metrics.figures.values()))])
        log.info("%s%s.", self.headline(), self.metrics.cap_note())
        if rough := why_rough(self.split):
            log.info("%s", rough)

    def advice(self) -> list[str]:
        return advise(self.causes, self.matches, self.metrics, self.confusion, self.model)

    def class_cells(self, name: str) -> list[str]:
        """One line under `CLASS_HEADINGS`."""
        row = self.metrics.per_class[name]
        point = self.confusion.operating_point(self.split.classes.names.index(name))
        return [
            name,
            f"{row.boxes:,}",
            *map(points, (row.AP, row.AP50)),
            f"{point.threshold:.3f}",
            *map(points, (point.precision, point.recall, point.f1)),
            "-" if row.threshold is None else f"{row.threshold:.3f}",
        ]


def analyse(
    split: Split,
    table: DetectionTable,
    *,
    max_detections: int | None = None,
    model: InferenceSettings | None = None,
    threshold: Threshold = None,
) -> Evaluation:
    matches = match(split, table)
    metrics = summarise(matches, max_detections)
    if model:
        own = dict(
            zip(
                model.classes.labels_in(split.classes),
                model.with_thresholds(threshold).thresholds(),
                strict=True,
            )
        )
        thresholds = [own.get(label, DEFAULT_THRESHOLD) for label in range(len(split.classes))]
    else:
        thresholds = thresholds_of(split.classes, metrics.threshold, metrics.class_thresholds)
        thresholds = overruled(thresholds, split.classes, threshold)
    confusion = confusion_at(matches, np.array(thresholds))
    has_boxes = metrics.figures["AP"] is not None
    by_task = score_shapes(split, table, max_detections=max_detections)
    return Evaluation(
        split=split,
        matches=matches,
        metrics=metrics,
        resampled=bootstrap(matches.capped(metrics.max_detections)),
        causes=costs(matches) if has_boxes else {},
        confusion=confusion,
        counts=Counts.of(matches, confusion),
        is_overruled=threshold is not None,
        model=model,
        by_task=by_task,
        errors={task.name: each for task in tasks_named(by_task) if (each := _errors(task, matches))},
    )


def _errors(task: ShapeTask, matches: Matches) -> dict[str, Any]:
    hits = matches.found >= 0
    unit, errors = task.errors(matches.table[hits], matches.split.annotations[matches.found[hits]])
    errors = errors[np.isfinite(errors)]
    return (
        {"unit": unit, "median": float(np.median(errors)), "mean": float(errors.mean())}
        if len(errors)
        else {}
    )


def warn_of_missing_shapes(split: Split, task: ShapeTask) -> None:
    labelled, objects = split.labelled(task.name).sum(), split.box_counts().sum()
    if not labelled:
        log.warning("The %s split has no %ss, so only the boxes are scored.", split.name, task.label)
    elif lacking := objects - labelled:
        log.warning(
            f"{lacking:,} of {objects:,} objects have no {task.label}, and do not count in {task.singular} AP."
        )
