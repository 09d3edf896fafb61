"""`inference.masks.PendingMask` in ONNX Script, for the rows that are kept."""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

from onnxscript import BOOL, FLOAT, INT64, script
from onnxscript import opset18 as op

from detr.structures.detections import MASK_STRIDE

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
def _between(pixels: INT64, rows: FLOAT, start: INT64, in_box: BOOL) -> BOOL:
    """(N, pixels) along the axis whose first edge is the column `start`."""
    low, high = op.Gather(rows, start, axis=1), op.Gather(rows, start + 2, axis=1)
    return ((_centres(pixels) >= low) & (_centres(pixels) < high)) | op.Not(in_box)


@script()
def of_rows(
    rows: FLOAT, embeddings: FLOAT, features: FLOAT, sizes: INT64, picture: INT64, in_box: BOOL
) -> BOOL:
    """(N, height, width)."""
    own = op.Gather(embeddings[0], op.Cast(op.Gather(rows, 6, axis=1), to=INT64.dtype))
    cells, width, height = op.Shape(features, start=2), picture[2], picture[3]
    flat = op.MatMul(own, op.Flatten(features, axis=2))
    logits = op.Reshape(flat, op.Concat(op.Shape(own, end=1), cells, axis=0))
    down, across = _interpolation(height, sizes[0][0], cells[0]), _interpolation(width, sizes[0][1], cells[1])
    found = op.MatMul(down, op.MatMul(logits, op.Transpose(across))) > 0.0
    inside_x = op.Unsqueeze(_between(width, rows, [0], in_box), [1])
    return found & inside_x & op.Unsqueeze(_between(height, rows, [1], in_box), [2])
