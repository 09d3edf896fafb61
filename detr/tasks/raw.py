"""What the `RawSteps` of several tasks share, in ONNX Script."""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

from onnxscript import FLOAT, INT64, script
from onnxscript import opset18 as op


@script()
def numbers(rows: FLOAT) -> INT64:
    """By which each row's shape is found."""
    return op.Cast(op.Gather(rows, 7, axis=1), to=INT64.dtype)


@script()
def in_picture(points: FLOAT, window: INT64) -> FLOAT:
    """From fractions of the window to the picture's pixels."""
    corners = op.Cast(window, to=FLOAT.dtype)
    return points * (corners[2:] - corners[:2]) + corners[:2]


@script()
def concatenated(earlier: FLOAT, shapes: FLOAT, window: INT64, picture: INT64) -> FLOAT:
    """For shapes that are in the picture's pixels already."""
    return op.Concat(earlier, shapes, axis=0)
