"""DOTA: a text file for each image, whose rows are four corners in pixels, a class, and 1 if it is difficult."""

import os
import re
from pathlib import Path

from detr.data.formats.collector import Collector, Shape, collecting_reader, file_by_file
from detr.data.formats.shapes import around
from detr.data.formats.text import number, peek, read_lines
from detr.data.formats.yolo_config import DOTA_ROW
from detr.errors import InputError
from detr.media.images import IMAGE_SUFFIXES
from detr.tasks.masks.polygons import outline_of

_HEADER = re.compile(r"(imagesource|gsd|acquisition dates)\s*:", re.IGNORECASE)
_SEPARATOR = re.compile(r"[\s,]+")


def claims(path: Path) -> bool:
    start = peek(path, 1024)
    return bool(DOTA_ROW.search(start) or _HEADER.match(start.decode("ascii", "ignore")))


def collect(path: Path, collector: Collector) -> None:
    homes = ["", "../images/", f"../../images/{path.parent.name}/"]
    names = (f"{home}{path.stem}{suffix}" for home in homes for suffix in sorted(IMAGE_SUFFIXES))
    file = next((each for name in names if (each := path.parent / name).is_file()), None)
    image = collector.image(os.path.abspath(file) if file else path.stem, path)  # noqa: PTH100
    rows = ((place, line) for place, line in read_lines(path) if not _HEADER.match(line))
    collector.shapes(image, [_shape(line, f"{path}, line {place}") for place, line in rows])


def _shape(line: str, where: str) -> Shape:
    fields = _SEPARATOR.split(line.strip(","))
    if len(fields) < 9:
        raise InputError(
            f"{where}: {line[:80]!r} is no DOTA row. Write four corners, and then the class's name."
        )
    corners, words = list(map(number, fields[:8])), fields[8:]
    # 2 marks an object that was cut when its image was split.
    difficult = len(words) > 1 and words[-1] in ("0", "1", "2") and words.pop() != "0"
    return Shape(" ".join(words), around(corners), "row", crowd=difficult, rotated=outline_of([corners]))


READERS = (
    collecting_reader(
        title="DOTA",
        precedence=35,
        suffixes=(".txt",),
        claims=claims,
        collect=file_by_file(collect),
        one_for_each_image=True,
        may_be_empty=True,
    ),
)
