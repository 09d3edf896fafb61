"""Telling when a file's four numbers are not x, y, width and height in pixels."""

import numpy as np

from detr.errors import InputError

REMEDY = "A bbox should be x, y, width, height, in pixels."


def refuse_other_forms(file: object, boxes: np.ndarray, sizes: np.ndarray) -> None:
    """`boxes` are (n, 4), and `sizes` (n, 2) each box's image's width and height."""
    if 0 < boxes.max(initial=0) < 1.5 and (boxes != boxes.round()).any():
        raise InputError(f"{file}: the boxes look like fractions of the image. {REMEDY}")
    if len(boxes) >= 10 and (boxes[:, 2:] >= boxes[:, :2]).all() and _jutting(boxes, 1.1 * sizes) > 0.2:
        raise InputError(f"{file}: the boxes look like corners x1, y1, x2, y2. {REMEDY}")


def suspected_form(boxes: np.ndarray, sizes: np.ndarray) -> str | None:
    """Another form in which every box would lie in its image, if as they stand many do not."""
    if not len(boxes) or _jutting(boxes, 1.02 * sizes + 1) < 0.1:
        return None
    first, second = boxes[:, :2], boxes[:, 2:]
    if (first < second).all() and (second <= sizes + 1).all():
        return "corners x1, y1, x2, y2"
    if len(boxes) >= 10 and (second / 2 <= np.minimum(first, sizes - first) + 1).all():
        return "centre x, centre y, width, height"
    return None


def _jutting(boxes: np.ndarray, limits: np.ndarray) -> float:
    return float((boxes[:, :2] + boxes[:, 2:] > limits).any(1).mean())
