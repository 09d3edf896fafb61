"""The values that `page.html` shows. The page has no scripts and loads nothing, so it can be mailed or archived."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from detr.evaluation.analysis import CLASS_HEADINGS, Evaluation
from detr.evaluation.bootstrap import why_rough
from detr.evaluation.causes import CAUSES
from detr.evaluation.confusion import Confusion
from detr.evaluation.metrics import points
from detr.evaluation.mistakes import Mistake, Mistakes
from detr.evaluation.report.charts import CURVES, CurveChart, confusion_matrix, mistake_text
from detr.evaluation.report.crops import crops_of
from detr.evaluation.report.gallery import ReadPicture, worst_images
from detr.io.files import write_text

_LISTED_MISTAKES = 10
_CLASSES_WITH_CROPS, _CROPS_A_ROW, _SUSPECTS = 20, 6, 24


@dataclass(frozen=True)
class _ScoredClass:
    name: str
    AP: float
    cells: list[str]  # under CLASS_HEADINGS
    chart: CurveChart


@dataclass(frozen=True)
class _ClassMistakes:
    name: str
    summary: str
    missed: list[Mistake]
    false: list[Mistake]


def write_page(path: Path, evaluation: Evaluation, title: str, read: ReadPicture) -> None:
    """Write the report of a split that has boxes."""
    metrics, confusion = evaluation.metrics, evaluation.confusion
    mistakes = Mistakes(confusion)
    suspects, by_class = mistakes.likely_labelling_errors(_SUSPECTS), _mistakes_by_class(evaluation, mistakes)
    template = _environment().get_template("page.html")
    page = template.render(
        title=title,
        split=evaluation.split,
        figures=zip(metrics.headings(), metrics.figures.values(), strict=True),
        interval=evaluation.interval,
        metrics=metrics,
        rough=why_rough(evaluation.split),
        shapes=evaluation.shapes(),
        causes=sorted(evaluation.causes.items(), key=lambda item: -item[1].AP50),
        cause_meanings=CAUSES,
        class_headings=CLASS_HEADINGS,
        classes=[_scored_class(evaluation, name) for name in metrics.curves],
        unscored_classes=[name for name in metrics.per_class if name not in metrics.curves],
        curves=CURVES,
        mean_chart=CurveChart(np.mean(list(metrics.curves.values()), axis=0), width=560, height=320),
        thresholds_meant=evaluation.thresholds_meant,
        advice=evaluation.advice(),
        suspects=suspects,
        mistakes_by_class=by_class,
        crops=crops_of(
            chain(suspects, *(each.missed + each.false for each in by_class)), evaluation.split, read
        ),
        matrix=confusion_matrix(confusion),
        mistakes=_commonest_mistakes(confusion),
        worst_images=worst_images(confusion, read),
    )
    write_text(path, page)


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("detr.evaluation.report"),
        autoescape=True,  # class and file names come from other people's datasets
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(points=points, thousands="{:,}".format)
    return environment


def _scored_class(evaluation: Evaluation, name: str) -> _ScoredClass:
    row = evaluation.metrics.per_class[name]
    best_f1 = (row.recall, row.precision) if row.recall and row.precision else None
    chart = CurveChart(evaluation.metrics.curves[name], width=210, height=160, marked=best_f1)
    return _ScoredClass(name=name, AP=row.AP or 0, cells=evaluation.class_cells(name), chart=chart)


def _mistakes_by_class(evaluation: Evaluation, mistakes: Mistakes) -> list[_ClassMistakes]:
    """Of the worst classes that have any."""
    confusion, per_class = evaluation.confusion, evaluation.metrics.per_class
    names = evaluation.split.classes.names
    missed = np.bincount(evaluation.split.labels[confusion.missed], minlength=len(names))
    false = np.bincount(confusion.shown.labels[~confusion.right], minlength=len(names))
    labels = np.flatnonzero(missed + false).tolist()
    labels.sort(key=lambda label: 2 if (ap := per_class[names[label]].AP) is None else ap)
    return [
        _ClassMistakes(
            name=names[label],
            summary=f"{missed[label]:,} missed, {false[label]:,} false",
            missed=mistakes.missed(label, _CROPS_A_ROW),
            false=mistakes.false(label, _CROPS_A_ROW),
        )
        for label in labels[:_CLASSES_WITH_CROPS]
    ]


def _commonest_mistakes(confusion: Confusion) -> list[tuple[str, int]]:
    names = confusion.split.classes.names
    mistakes = [
        (mistake_text(names, truth, predicted), count)
        for truth, predicted, count in confusion.cells.tolist()
        if truth != predicted
    ]
    return mistakes[:_LISTED_MISTAKES]
