"""The figures of each class, the counts on each image, and the suspect labels, as CSV."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path

from detr.evaluation.analysis import Evaluation
from detr.evaluation.metrics import ClassMetrics, Metrics
from detr.evaluation.suspects import KINDS, Suspects
from detr.io.files import write_csv
from detr.structures.classes import Classes
from detr.structures.tables import writing_counts

SUSPECTS_FILE = "suspects.csv"


def write_class_table(path: Path, metrics: Metrics) -> None:
    header = ["class", *(column.name for column in fields(ClassMetrics))]
    write_csv(path, header, ([name, *astuple(row)] for name, row in metrics.per_class.items()))


def write_counts(path: Path, evaluation: Evaluation) -> None:
    split = evaluation.split
    with writing_counts(path, split.classes.names) as add:
        for image, row in enumerate(evaluation.counts.found.tolist()):
            add(str(split.path(image)), Counter(dict(zip(split.classes.names, row, strict=True))))


def write_suspects(path: Path, classes: Classes, files: Sequence[str], suspects: Suspects) -> None:
    rows = [
        (files[image], KINDS[kind], classes.names[label], *box, confidence)
        for image, kind, label, box, confidence in zip(
            suspects.images,
            suspects.kinds,
            suspects.labels,
            suspects.boxes.round(2).tolist(),
            suspects.confidence.round(3).tolist(),
            strict=True,
        )
    ]
    write_csv(path, ("file", "kind", "name", "x", "y", "width", "height", "confidence"), rows)
