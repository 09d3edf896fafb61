"""`FoundRotated` in ONNX Script. The last axis holds x and y, or the parts of a complex number."""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

import numpy as np
from onnxscript import DOUBLE, FLOAT, INT64, script
from onnxscript import opset18 as op

from detr.tasks.interface import RawSteps
from detr.tasks.raw import concatenated, in_picture, numbers

_TINY = 1e-30


@script()
def _quarter_turned(z: DOUBLE) -> DOUBLE:
    return op.Gather(z, [1, 0], axis=-1) * [-1.0, 1.0]


@script()
def _times(a: DOUBLE, b: DOUBLE) -> DOUBLE:
    return op.Gather(a, [0], axis=-1) * b + op.Gather(a, [1], axis=-1) * _quarter_turned(b)


@script()
def _unit(z: DOUBLE) -> DOUBLE:
    return z / op.Sqrt(op.ReduceSumSquare(z, [-1]) + _TINY)


@script()
def _sides(corners: DOUBLE) -> DOUBLE:
    return op.Gather(corners, [1, 2], axis=1) - op.Gather(corners, [0, 1], axis=1)


@script()
def _phases(corners: DOUBLE) -> DOUBLE:
    """(N, 1, 2)."""
    double = _times(_sides(corners), _sides(corners))
    return op.ReduceSum(_times(double, _unit(double)), [1])


@script(default_opset=op)
def _direction(phases: DOUBLE) -> DOUBLE:
    return _unit(_unit(_unit(phases) + [1.0, 1e-12]) + [1.0, 0.0])  # noqa: RUF005


@script()
def _rectangles(low: DOUBLE, high: DOUBLE, direction: DOUBLE) -> DOUBLE:
    """From (N, 1, 2) the corners of upright ones, which are then turned."""
    ends = op.Flatten(op.Concat(low, high, axis=2))
    return _times(direction, op.Gather(ends, op.Reshape([0, 1, 2, 1, 2, 3, 0, 3], [4, 2]), axis=1))


@script()
def corners_on_window(rows: FLOAT, parallelograms: FLOAT, sizes: INT64, window: INT64) -> FLOAT:
    """(N, 4, 2)."""
    corners = op.Cast(in_picture(op.Gather(parallelograms[0], numbers(rows)), window), to=DOUBLE.dtype)
    direction = _direction(_phases(corners))
    halves = op.Sqrt(op.ReduceSumSquare(_times(direction * [1.0, -1.0], _sides(corners)), [1])) / 2.0
    return op.Cast(op.ReduceSum(corners, [1]) / 4.0 + _rectangles(-halves, halves, direction), to=FLOAT.dtype)


@script()
def joined_corners(pieces: FLOAT, owners: INT64, rows: FLOAT) -> FLOAT:
    corners, places = op.Cast(pieces, to=DOUBLE.dtype), op.Unsqueeze(owners, [1])
    blank = op.ConstantOfShape(op.Concat(op.Shape(owners) + 1, [1, 2], axis=0))
    phases = op.ScatterND(blank, places, op.Cast(_phases(corners), to=FLOAT.dtype), reduction="add")
    direction = _direction(op.Cast(phases, to=DOUBLE.dtype))
    level = op.Cast(_times(op.Gather(direction, owners) * [1.0, -1.0], corners), to=FLOAT.dtype)
    low = op.ScatterND(blank + 1e9, places, op.ReduceMin(level, [1]), reduction="min")
    high = op.ScatterND(blank - 1e9, places, op.ReduceMax(level, [1]), reduction="max")
    whole = _rectangles(op.Cast(low, to=DOUBLE.dtype), op.Cast(high, to=DOUBLE.dtype), direction)
    return op.Cast(op.Gather(whole, numbers(rows)), to=FLOAT.dtype)


STEPS = RawSteps(
    output=(FLOAT.dtype, ["found", 4, 2]),
    on_window=corners_on_window,
    constants=[],
    pieces=(FLOAT.dtype, [None, 4, 2]),
    none=np.zeros((0, 4, 2), np.float32),
    appended=concatenated,
    joined=joined_corners,
)
