"""The files that say which labels of a dataset a model made."""

import csv
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from detr.data.problems import Problem
from detr.io.text import decode
from detr.structures.split import Split

REVIEW_FILE = "least_sure.csv"  # of `detr label`
OUTLINES_FILE = "model_outlines.csv"  # of `detr data outline`
_ROUNDING = 0.1  # of a box's part in a checksum


def checksum(split: Split, image: int) -> float:
    """Of its labels. Unlike a hash, it bears another format's rounding."""
    objects = split.annotations[split.rows(image)]
    names = (
        zlib.crc32(split.classes.names[label].encode(errors="replace")) % 1000 for label in objects.labels
    )
    return round(float((objects.boxes @ np.array([1, 2, 3, 5])).sum() + sum(names)), 2)


def uncorrected(folder: Path, splits: Mapping[str, Split]) -> Iterator[Problem]:
    """The images whose boxes are still those that `detr label` wrote into `folder`."""
    if not (file := folder / REVIEW_FILE).is_file():
        return
    written = {}
    for row in csv.DictReader(io.StringIO(decode(file.read_bytes(), file), newline="")):
        with suppress(KeyError, TypeError, ValueError):  # an earlier release's row, or one of the user's own
            written[row["image"].removeprefix("'")] = float(row["checksum"])
    for name, split in splits.items():
        for image, count in enumerate(np.diff(split.offsets).tolist()):
            before = written.get(split.path(image).name.removeprefix("'"), np.inf)
            if abs(checksum(split, image) - before) <= _ROUNDING * count:
                yield Problem(
                    "uncorrected_image", name, split.files[image], f"{count} boxes, as in {REVIEW_FILE}"
                )
