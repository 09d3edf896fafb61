"""The files that say which labels of a dataset a model made."""

import csv
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from detr.data.formats.finder import folded
from detr.data.problems import Problem
from detr.io.files import write_csv
from detr.structures.split import Split

REVIEW_FILE = "least_sure.csv"  # of `detr label`
OUTLINES_FILE = "model_outlines.csv"  # of `detr data outline`
OUTLINE_COLUMNS = ("split", "file", "name", "x", "y", "width", "height", "confidence", "model")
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
    written = {}
    for row in _rows(folder / REVIEW_FILE):
        # An earlier release's row, or one of the user's own.
        with suppress(KeyError, AttributeError, ValueError):
            written[folded(row["image"]).removeprefix("'")] = float(row["checksum"].replace(",", "."))
    for name, split in splits.items() if written else ():
        for image, count in enumerate(np.diff(split.offsets).tolist()):
            before = written.get(folded(split.path(image).name).removeprefix("'"), np.inf)
            if abs(checksum(split, image) - before) <= _ROUNDING * count:
                yield Problem(
                    "uncorrected_image", name, split.files[image], f"{count} boxes, as in {REVIEW_FILE}"
                )


def carry_marks(folders: Sequence[Path], root: Path, outlines: Sequence[Sequence[object]] = ()) -> None:
    """What a model labelled in these datasets stays marked in their copy at `root`, as do further `outlines`."""
    # In a join, that file would also mark the images that people labelled.
    if len(folders) == 1 and (folders[0] / REVIEW_FILE).is_file():
        shutil.copyfile(folders[0] / REVIEW_FILE, root / REVIEW_FILE)
    earlier = [list(map(row.get, OUTLINE_COLUMNS)) for each in folders for row in _rows(each / OUTLINES_FILE)]
    if outlines or earlier:
        write_csv(root / OUTLINES_FILE, OUTLINE_COLUMNS, [*outlines, *earlier])


def _rows(file: Path) -> list[dict[str, str]]:
    """A spreadsheet may have saved it again, which is no reason to refuse the dataset."""
    if not file.is_file():
        return []
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        delimiter = max(",;\t", key=text.readline().count)
        text.seek(0)
        return list(csv.DictReader(text, delimiter=delimiter))
