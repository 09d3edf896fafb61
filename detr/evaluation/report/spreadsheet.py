"""The figures of each class, and the counts on each image, as CSV."""

from collections import Counter
from dataclasses import astuple, fields
from pathlib import Path

from detr.evaluation.analysis import Evaluation
from detr.evaluation.metrics import ClassMetrics, Metrics
from detr.io.files import write_csv
from detr.structures.tables import writing_counts


def write_class_table(path: Path, metrics: Metrics) -> None:
    header = ["class", *(column.name for column in fields(ClassMetrics))]
    write_csv(path, header, ([name, *astuple(row)] for name, row in metrics.per_class.items()))


def write_counts(path: Path, evaluation: Evaluation) -> None:
    split = evaluation.split
    with writing_counts(path, split.classes.names) as add:
        for image, row in enumerate(evaluation.counts.found.tolist()):
            add(str(split.path(image)), Counter(dict(zip(split.classes.names, row, strict=True))))
