"""The rows of YOLO's label files. What follows a box has no name, so a sample of the rows decides what it is."""

import math
from collections.abc import Iterable
from enum import Enum
from itertools import islice
from pathlib import Path

import numpy as np

from detr.data.formats.foreign import refuse_foreign
from detr.data.formats.shapes import Box
from detr.data.formats.text import read_lines
from detr.errors import InputError

_MAX_FRACTION = 2.0  # a coordinate beyond this is a pixel, not a box that juts out
_SAMPLED_ROWS = 500
_SLACK = 0.01


class Form(Enum):
    """The value is what the user is told of it, where the rows could mean something else."""

    PLAIN = ""  # boxes and polygons
    KEYPOINTS = None
    SCORE_LAST = "rows have six columns, and the last is dropped as a confidence"
    SCORE_FIRST = "rows have six columns, and the second is dropped as a confidence"
    MAYBE_KEYPOINTS = "rows are read as polygons; if they are keypoints, give a data.yaml with kpt_shape"


def form_of(files: Iterable[Path]) -> Form:
    lines = (line for path in files for _, line in read_lines(path))
    rows = [_numbers(line)[1:] for line in islice(lines, _SAMPLED_ROWS)]
    if scored := [row for row in rows if len(row) == 5]:
        values = np.array(scored)
        is_first = _fit(values[:, 1:]).mean() >= 0.9 > _fit(values[:, :4]).mean()
        is_track = (values[:, 4] == values[:, 4].round()).all()  # no side of a box is always a whole number
        return Form.PLAIN if is_track else Form.SCORE_FIRST if is_first else Form.SCORE_LAST
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 6:  # every object has as many keypoints
        return Form.PLAIN
    values = np.array(rows)
    boxes, rest = values[:, :4], values[:, 4:]
    if rest.shape[1] % 3 == 0 and np.isin(visible := rest[:, 2::3], (0, 1, 2)).all():
        points = rest.reshape(len(rest), -1, 3)[:, :, :2]
        if (visible == 2).any() or rest.shape[1] % 2 or _hold(boxes, points):
            return Form.KEYPOINTS
    if rest.shape[1] % 2:
        return Form.PLAIN
    is_rotated_box = rest.shape[1] == 4 and np.allclose(
        boxes[:, :2] + rest[:, :2], boxes[:, 2:] + rest[:, 2:], atol=_SLACK
    )
    return (
        Form.MAYBE_KEYPOINTS
        if not is_rotated_box and _hold(boxes, rest.reshape(len(rest), -1, 2))
        else Form.PLAIN
    )


def parse_row(
    line: str, path: Path, place: int, names: dict[int, str], form: Form
) -> tuple[int, Box, list[float]]:
    """The class; the box as x, y, width, height; and the polygon, if the row is one."""

    def refusal(reason: str) -> InputError:
        refuse_foreign(path)
        return InputError(f"{path}, line {place}: {reason}")

    key, *values = _numbers(line)
    if len(values) == 5 or form is Form.KEYPOINTS:
        values = values[1:] if form is Form.SCORE_FIRST else values[:4]
    if not key.is_integer() or len(values) < 4 or len(values) % 2:
        raise refusal(
            f"{line[:80]!r} is no YOLO row. Write the class's number, then centre x, centre y, "
            "width and height, or the points of a polygon. Keypoints need kpt_shape in a data.yaml."
        )
    if key < 0 or (names and key not in names):
        known = f"the names go from {min(names)} to {max(names)}" if names else "classes count from 0"
        raise refusal(f"there is no class {key:g}; {known}. Correct the row or the names.")
    if any(_MAX_FRACTION < abs(value) < math.inf for value in values):
        raise refusal(
            f"{line[:80]!r} looks like pixels. YOLO's coordinates are fractions of the image: "
            "divide them by its width and height."
        )
    if len(values) == 4:
        x, y, width, height = values
        return int(key), (x - width / 2, y - height / 2, width, height), []
    xs, ys = values[::2], values[1::2]
    spoilt = 0 * sum(values)  # NaN if any point is, which min and max would hide
    return int(key), (min(xs) + spoilt, min(ys), max(xs) - min(xs), max(ys) - min(ys)), values


def _numbers(line: str) -> list[float]:
    line = line.partition("#")[0]
    fields = line.replace(";", " ").split()
    if len(fields) < 5:
        fields = line.replace(",", " ").split()
    try:
        return [float(field.strip(",").replace(",", ".")) for field in fields] or [math.nan]
    except ValueError:
        return [math.nan]


def _fit(boxes: np.ndarray) -> np.ndarray:
    """(n,) whether each box of centre x, centre y, width and height lies in the image."""
    return (np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 <= 0.5 + _SLACK).all(1)


def _hold(boxes: np.ndarray, points: np.ndarray) -> bool:
    """Whether the boxes are in the image, and the (n, k, 2) points in their boxes or, as hidden ones are, at 0."""
    inside = (np.abs(points - boxes[:, None, :2]) <= boxes[:, None, 2:] / 2 + _SLACK).all(2)
    return bool(_fit(boxes).mean() >= 0.95 and (inside | (points == 0).all(2)).mean() >= 0.9)
