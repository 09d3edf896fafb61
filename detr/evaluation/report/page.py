"""The values that `page.html` shows. The page has no scripts and loads nothing, so it can be mailed or archived."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from detr.evaluation.analysis import CLASS_HEADINGS, Evaluation
from detr.evaluation.bootstrap import why_rough
from detr.evaluation.causes import CAUSES
from detr.evaluation.counts import COUNT_HEADINGS
from detr.evaluation.metrics import points
from detr.evaluation.mistakes import Mistake, Mistakes, of_suspects
from detr.evaluation.report.charts import CURVES, CountChart, CurveChart, confusion_matrix, mistake_text
from detr.evaluation.report.crops import crops_of
from detr.evaluation.report.gallery import ReadPicture, worst_images
from detr.evaluation.suspects import Suspects
from detr.io.files import write_text

_LISTED_MISTAKES = 10
_CLASSES_WITH_CROPS, _CROPS_A_ROW, _SUSPECTS = 20, 6, 48
_TEMPLATES = Environment(
    loader=PackageLoader("detr.evaluation.report"),
    autoescape=True,  # class and file names come from other people's datasets
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(points=points, thousands="{:,}".format)


@dataclass(frozen=True)
class _ClassMistakes:
    name: str
    summary: str
    missed: list[Mistake]
    false: list[Mistake]


def write_page(
    path: Path, evaluation: Evaluation, likeliest: Suspects, title: str, read: ReadPicture
) -> None:
    """Write the report of a split that has boxes."""
    split, metrics, confusion = evaluation.split, evaluation.metrics, evaluation.confusion
    mistakes = Mistakes(confusion)
    suspects, by_class = of_suspects(likeliest[:_SUSPECTS], split), _mistakes_by_class(evaluation, mistakes)
    wrong = confusion.cells[confusion.cells[:, 0] != confusion.cells[:, 1]][:_LISTED_MISTAKES].tolist()
    page = _TEMPLATES.get_template("page.html").render(
        title=title,
        evaluation=evaluation,
        split=split,
        metrics=metrics,
        rough=why_rough(split),
        cause_meanings=CAUSES,
        class_headings=CLASS_HEADINGS,
        classes={name: metrics.per_class[name] for name in metrics.curves},
        curves=CURVES,
        Chart=CurveChart,
        CountChart=CountChart,
        count_headings=COUNT_HEADINGS,
        mean_curve=np.mean(list(metrics.curves.values()), axis=0),
        suspects=suspects,
        mistakes_by_class=by_class,
        crops=crops_of(chain(suspects, *(each.missed + each.false for each in by_class)), read),
        matrix=confusion_matrix(confusion),
        commonest_mistakes=[(mistake_text(split.classes.names, *pair), count) for *pair, count in wrong],
        worst_images=worst_images(confusion, read),
    )
    write_text(path, page)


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
