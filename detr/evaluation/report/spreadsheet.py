"""The figures of each class as CSV."""

from dataclasses import astuple, fields
from pathlib import Path

from detr.evaluation.metrics import ClassMetrics, Metrics
from detr.io.files import write_csv


def write_class_table(path: Path, metrics: Metrics) -> None:
    header = ["class", *(column.name for column in fields(ClassMetrics))]
    write_csv(path, header, ([name, *astuple(row)] for name, row in metrics.per_class.items()))
