"""`PendingMask` in ONNX Script, for the rows that are kept."""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

import numpy as np
from onnxscript import BOOL, FLOAT, INT64, UINT8, script
from onnxscript import opset18 as op

from detr.tasks.interface import RawSteps
from detr.tasks.masks.pending import MASK_STRIDE
from detr.tasks.raw import numbers

_STRIDE = float(MASK_STRIDE)


@script()
def _centres(pixels: INT64) -> FLOAT:
    return op.Cast(op.Range(0, pixels, 1), to=FLOAT.dtype) + 0.5


@script()
def _interpolation(pixels: INT64, resized: INT64, cells: INT64) -> FLOAT:
    """Along one axis, the weights (pixels, cells)."""
    cells_a_pixel = op.Cast(resized, to=FLOAT.dtype) / op.Cast(pixels, to=FLOAT.dtype) / _STRIDE
    places = op.Clip(_centres(pixels) * cells_a_pixel, 0.5, op.Cast(cells, to=FLOAT.dtype) - 0.5)
    return op.Relu(1.0 - op.Abs(op.Unsqueeze(places, [1]) - _centres(cells)))


@script()
def _between(centres: FLOAT, rows: FLOAT, start: INT64, in_box: BOOL) -> BOOL:
    """(N, pixels) along the axis whose first edge is the column `start`."""
    low, high = op.Gather(rows, start, axis=1), op.Gather(rows, start + 2, axis=1)
    return ((centres >= low) & (centres < high)) | op.Not(in_box)


@script()
def on_window(
    rows: FLOAT, embeddings: FLOAT, features: FLOAT, sizes: INT64, window: INT64, in_box: BOOL
) -> BOOL:
    """(N, the window's height, its width)."""
    own, origin = op.Gather(embeddings[0], numbers(rows)), op.Cast(window, to=FLOAT.dtype)
    cells, width, height = op.Shape(features, start=2), window[2] - window[0], window[3] - window[1]
    flat = op.MatMul(own, op.Flatten(features, axis=2))
    logits = op.Reshape(flat, op.Concat(op.Shape(own, end=1), cells, axis=0))
    down, across = _interpolation(height, sizes[0][0], cells[0]), _interpolation(width, sizes[0][1], cells[1])
    found = op.MatMul(down, op.MatMul(logits, op.Transpose(across))) > 0.0
    inside_x = op.Unsqueeze(_between(_centres(width) + origin[0], rows, [0], in_box), [1])
    return found & inside_x & op.Unsqueeze(_between(_centres(height) + origin[1], rows, [1], in_box), [2])


@script()
def none(picture: INT64) -> UINT8:
    """(0, H, W)."""
    return op.Cast(op.ConstantOfShape(op.Gather(picture, [0, 3, 2])), to=UINT8.dtype)


@script()
def appended(earlier: UINT8, masks: BOOL, window: INT64, picture: INT64) -> UINT8:
    """With a window's masks, in their place on the picture."""
    margins = op.Concat([0], op.Gather(window, [1, 0]), [0], op.Gather(picture - window, [3, 2]), axis=0)
    return op.Concat(earlier, op.Pad(op.Cast(masks, to=UINT8.dtype), margins), axis=0)


@script()
def joined(pieces: UINT8, owners: INT64, rows: FLOAT) -> BOOL:
    """For each of the merged `rows`, the union of the pieces that it owns."""
    blank = op.Expand(op.Cast(0, to=UINT8.dtype), op.Shape(pieces) + [1, 0, 0])  # noqa: RUF005
    unions = op.ScatterND(blank, op.Unsqueeze(owners, [1]), pieces, reduction="max")
    return op.Cast(op.Gather(unions, numbers(rows)), to=BOOL.dtype)


def steps(in_box: bool) -> RawSteps:
    return RawSteps(
        output=(BOOL.dtype, ["found", "height", "width"]),
        on_window=on_window,
        constants=[np.array(in_box)],
        pieces=(UINT8.dtype, [None] * 3),
        none=none,
        appended=appended,
        joined=joined,
    )
