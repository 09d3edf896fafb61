"""The rows of YOLO's label files. What follows a box has no name, so a sample of the rows decides what it is."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from detr.data.formats.foreign import refuse_foreign
from detr.data.formats.shapes import Box, between
from detr.data.formats.text import read_lines
from detr.errors import InputError
from detr.tasks.keypoints.poses import VISIBLE

_MAX_FRACTION = 2.0  # a coordinate beyond this is a pixel, not a box that juts out
_SAMPLED_ROWS = 500
_SLACK = 0.01
_TRACK_ID = re.compile(r"-1|\d+")


@dataclass(frozen=True)
class Form:
    """A row is a box, a polygon or a box with keypoints. It may end in a confidence, a track's id, or both."""

    keypoints: tuple[int, int] | None = None  # how many, and the numbers of each
    score_first: bool = False  # a confidence stands before the box
    tracked: bool = False  # where a row's last pair has a 0 or a 1, that is a track's id and no coordinate
    doubt: str = ""  # what the user is told, where the rows could mean something else


def form_of(files: Iterable[Path], stated: tuple[int, int]) -> Form:
    """`stated` are the `keypoints`, if a data.yaml gives them."""
    keypoints = math.prod(stated)
    lines = (line for path in files for _, line in read_lines(path))
    fields = [_fields(line)[1:] for line in islice(lines, _SAMPLED_ROWS)]
    rows = [_numbers(each) for each in fields]
    if not keypoints and (guess := _guess_keypoints(rows)) is not None:
        return guess
    if keypoints:
        form, tails = Form(keypoints=stated), [row[4 + keypoints :] for row in rows]
    else:
        even = [each for each in fields if len(each) > 4 and len(each) % 2 == 0]
        # A lone track has the id 1, which differs from the image's edge only in being every row's last number.
        is_one_track = all(each[-1] == "1" and "." in each[-2] and "1" not in each[:-1] for each in even)
        form = Form(
            tracked=(bool(even) and is_one_track) or any(_ends_in_track(each, False) for each in even)
        )
        tails = [row[_coordinates(each, form) :] for each, row in zip(fields, rows, strict=True)]
    if all(value.is_integer() for tail in tails for value in tail):
        return form
    if len(boxes := np.array([row for row in rows if len(row) == 5])):
        if _fit(boxes[:, 1:]).mean() >= 0.9 > _fit(boxes[:, :4]).mean():
            return replace(
                form,
                score_first=True,
                doubt="rows have six columns, and the second is dropped as a confidence",
            )
        return replace(form, doubt="rows have six columns, and the last is dropped as a confidence")
    return replace(form, doubt="rows end in a number that is dropped as a confidence")


def _guess_keypoints(rows: list[list[float]]) -> Form | None:
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 6:  # every object has as many keypoints
        return None
    values = np.array(rows)
    boxes, rest = values[:, :4], values[:, 4:]
    flags = rest[:, 2::3]  # if each point has three numbers. Up to two more may end the row.
    triples = rest[:, : 3 * flags.shape[1]].reshape(len(rest), -1, 3)[:, :, :2]
    pairs = rest[:, : rest.shape[1] // 2 * 2].reshape(len(rest), -1, 2)
    if 4 <= rest.shape[1] <= 6 and np.allclose(
        boxes[:, :2] + rest[:, :2], boxes[:, 2:] + rest[:, 2:4], atol=_SLACK
    ):
        return None  # a rotated box
    has_a_two = flags.shape[1] > 1 and (flags == 2).any()  # as no coordinate is; a lone 2 may be a track
    if flags.size and np.isin(flags, (0, 1, 2)).all() and (has_a_two or _hold(boxes, triples)):
        return Form(keypoints=(flags.shape[1], 3))
    if flags.shape[1] > 1 and _hold(boxes, triples) and not _hold(boxes, pairs):
        return Form(keypoints=(flags.shape[1], 3))  # a model's, each with its confidence
    if rest.shape[1] % 2 or not _hold(boxes, pairs):
        return None
    # As a polygon, each row would have a spike: its second corner, far from all the others.
    if len(rows) > 2 and pairs.shape[1] > 1 and _inside(boxes, boxes[:, None, 2:]).mean() < 0.5:
        return Form(
            keypoints=(pairs.shape[1], 2),
            doubt="rows are read as keypoints; give a data.yaml with kpt_shape to say so",
        )
    return Form(doubt="rows are read as polygons; if they are keypoints, give a data.yaml with kpt_shape")


def parse_row(
    line: str, path: Path, place: int, names: dict[int, str], form: Form
) -> tuple[int, Box, list[float]]:
    """The class; the box as x, y, width, height; and the polygon, if the row is one."""

    def refusal(reason: str) -> InputError:
        refuse_foreign(path)
        return InputError(f"{path}, line {place}: {reason}")

    fields = _fields(line)
    key, *values = _numbers(fields)
    values = values[1:] if form.score_first and len(values) == 5 else values[: _coordinates(fields[1:], form)]
    if not key.is_integer() or len(values) < 4:
        raise refusal(
            f"{line[:80]!r} is no YOLO row. Write the class's number, then centre x, centre y, "
            "width and height, or the points of a polygon."
        )
    if key < 0 or (names and key not in names):
        known = f"the names go from {min(names)} to {max(names)}" if names else "classes count from 0"
        raise refusal(f"there is no class {key:g}; {known}. Correct the row or the names.")
    if any(_MAX_FRACTION < abs(value) < math.inf for value in values):
        raise refusal(
            f"{line[:80]!r} looks like pixels. YOLO's coordinates are fractions of the image: "
            "divide them by its width and height."
        )
    if len(values) == 10 and np.ravel(box_as_polygon(*values[:2], *values[6:8])).tolist() == values:
        return int(key), between(*values[:2], *values[6:8]), []
    if len(values) == 4:
        x, y, width, height = values
        return int(key), (x - width / 2, y - height / 2, width, height), []
    xs, ys = values[::2], values[1::2]
    spoilt = 0 * sum(values)  # NaN if any point is, which min and max would hide
    return int(key), (min(xs) + spoilt, min(ys), max(xs) - min(xs), max(ys) - min(ys)), values


def keypoints_in(line: str, form: Form) -> np.ndarray | None:
    """x, y and a flag for each. A row that is cut short gives what is no such list."""
    if not form.keypoints or not (values := _numbers(_fields(line))[5:]):
        return None
    if len(values) < (wanted := math.prod(form.keypoints)):
        return np.ones(1)
    points = np.reshape(values[:wanted], form.keypoints)
    return points if points.shape[1] == 3 else np.c_[points, np.full(len(points), VISIBLE)]


def box_as_polygon(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """Other tools take no boxes among polygons. The doubled first corner tells us that this is no outline."""
    return np.array([(left, top), (left, top), (right, top), (right, bottom), (left, bottom)])


def _coordinates(fields: list[str], form: Form) -> int:
    """How many of the fields after the class are the box or the polygon."""
    if form.keypoints or len(fields) < 6:
        return 4
    return len(fields) - (len(fields) % 2 or 2 * _ends_in_track(fields, form.tracked))


def _ends_in_track(fields: list[str], tracked: bool) -> bool:
    """Whether the last pair is a confidence and a track's id, in either order."""
    return any(
        (value >= 2 and value.is_integer()) or (tracked and _TRACK_ID.fullmatch(field))
        for field, value in zip(fields[-2:], _numbers(fields[-2:]), strict=False)
    )


def _fields(line: str) -> list[str]:
    line = line.partition("#")[0]
    fields = line.replace(";", " ").split()
    if len(fields) < 5:
        fields = line.replace(",", " ").split()
    return [field.strip(",").replace(",", ".") for field in fields]


def _numbers(fields: list[str]) -> list[float]:
    try:
        return list(map(float, fields)) or [math.nan]
    except ValueError:
        return [math.nan]


def _fit(boxes: np.ndarray) -> np.ndarray:
    """(n,) whether each box of centre x, centre y, width and height lies in the image."""
    return (np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 <= 0.5 + _SLACK).all(1)


def _inside(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(n, k) whether each of the (n, k, 2) points is in its row's box."""
    return (np.abs(points - boxes[:, None, :2]) <= boxes[:, None, 2:] / 2 + _SLACK).all(2)


def _hold(boxes: np.ndarray, points: np.ndarray) -> bool:
    """Whether the boxes are in the image, and the points in their boxes or, as hidden ones are, at 0."""
    return bool(_fit(boxes).mean() >= 0.95 and (_inside(boxes, points) | (points == 0).all(2)).mean() >= 0.9)
