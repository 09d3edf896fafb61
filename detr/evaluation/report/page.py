"""The values that `page.html` shows. The page has no scripts and loads nothing, so it can be mailed or archived."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from detr.evaluation.analysis import CLASS_HEADINGS, Evaluation, class_cells
from detr.evaluation.causes import CAUSES
from detr.evaluation.confusion import Confusion
from detr.evaluation.metrics import Metrics, points
from detr.evaluation.report.charts import CURVES, CurveChart, confusion_matrix, mistake_text
from detr.evaluation.report.gallery import ReadPicture, worst_images
from detr.files import write_text

_LISTED_MISTAKES = 10


@dataclass(frozen=True)
class _ScoredClass:
    name: str
    AP: float
    cells: list[str]  # under CLASS_HEADINGS
    chart: CurveChart


def write_page(path: Path, evaluation: Evaluation, title: str, read: ReadPicture) -> None:
    """Write the report of a split that has boxes."""
    metrics, confusion = evaluation.metrics, evaluation.confusion
    template = _environment().get_template("page.html")
    page = template.render(
        title=title,
        split=evaluation.split,
        figures=zip(metrics.headings(), metrics.figures.values(), strict=True),
        interval=evaluation.interval,
        causes=sorted(evaluation.causes.items(), key=lambda item: -item[1].AP50),
        cause_meanings=CAUSES,
        class_headings=CLASS_HEADINGS,
        classes=[_scored_class(metrics, name) for name in metrics.curves],
        unscored_classes=[name for name in metrics.per_class if name not in metrics.curves],
        curves=CURVES,
        mean_chart=CurveChart(np.mean(list(metrics.curves.values()), axis=0), width=560, height=320),
        threshold=confusion.threshold,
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


def _scored_class(metrics: Metrics, name: str) -> _ScoredClass:
    row = metrics.per_class[name]
    best_f1 = (row.recall, row.precision) if row.recall and row.precision else None
    chart = CurveChart(metrics.curves[name], width=210, height=160, marked=best_f1)
    return _ScoredClass(name=name, AP=row.AP or 0, cells=class_cells(name, row), chart=chart)


def _commonest_mistakes(confusion: Confusion) -> list[tuple[str, int]]:
    names = confusion.split.classes.names
    mistakes = [
        (mistake_text(names, truth, predicted), count)
        for truth, predicted, count in confusion.cells.tolist()
        if truth != predicted
    ]
    return mistakes[:_LISTED_MISTAKES]
