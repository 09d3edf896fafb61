"""The figures of each class as CSV."""

import csv
import io
from dataclasses import astuple, fields
from pathlib import Path

from detr.evaluation.metrics import ClassMetrics, Metrics
from detr.files import write_text


def write_class_table(path: Path, metrics: Metrics) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["class", *(column.name for column in fields(ClassMetrics))])
    writer.writerows([_as_text(name), *astuple(row)] for name, row in metrics.per_class.items())
    write_text(path, "\ufeff" + text.getvalue())  # Excel needs the mark to read UTF-8


def _as_text(name: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
