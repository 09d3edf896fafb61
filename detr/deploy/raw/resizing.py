"""Resizing in ONNX Script, from uint8 (H, W, 3) to float32 (1, 3, *size).

With antialiasing it is two products with banded matrices. ONNX's own Resize takes twice as long for that in ONNX
Runtime, which before 1.24 also refuses it a computed size; and OpenVINO leaves out its antialiasing in silence.
"""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

from onnxscript import FLOAT, INT64, UINT8, script
from onnxscript import opset18 as op

_BAND = 12  # new rows that one small product makes
_IN_BANDS = [-1, _BAND, 1]
_PEAK = 255.0  # the weight of an old row that lies exactly on a new one


@script()
def _bands(old: INT64, new: INT64) -> tuple[INT64, FLOAT]:
    """The K old rows that each band reads (bands, K), and their weights from 0 to 1 (bands, _BAND, K)."""
    length = op.Cast(old, to=FLOAT.dtype)
    scale = length / op.Cast(new, to=FLOAT.dtype)
    reach = op.Max(scale, 1.0)
    rows = op.Min(op.Range(0, (new + _BAND - 1) / _BAND * _BAND, 1), new - 1)
    centres = op.Reshape((op.Cast(rows, to=FLOAT.dtype) + 0.5) * scale - 0.5, _IN_BANDS)
    first = op.Relu(op.Ceil(op.Gather(centres, [0], axis=1) - reach))
    read = first + op.Range(0.0, op.Min(op.Ceil(scale * _BAND - scale + 2.0 * reach), length), 1.0)
    weights = op.Relu(1.0 - op.Abs(read - centres) / reach) * op.Cast(read < length, to=FLOAT.dtype)
    return op.Min(op.Cast(op.Squeeze(read, [1]), to=INT64.dtype), old - 1), weights


@script()
def _resampled(pixels: UINT8, size: INT64) -> FLOAT:
    height, width, old = size[0], size[1], op.Shape(pixels)
    # The first pass reads every pixel, so it stays in integers, which are a quarter of the bytes.
    rows, down = _bands(old[0], height)
    down = op.Floor(down * _PEAK + 0.5)
    sums = op.MatMulInteger(op.Cast(down, to=UINT8.dtype), op.Gather(op.Flatten(pixels), rows))
    totals = op.Reshape(op.ReduceSum(down, [2]), [-1, 1])  # (the height in whole bands, 1)
    turned = op.Transpose(op.Cast(op.Flatten(sums, axis=2), to=FLOAT.dtype))  # (3·old width, height)

    columns, across = _bands(old[1], width)
    by_column = op.Reshape(turned, op.Concat(old[1:2], [-1], axis=0))
    both = op.MatMul(across / op.ReduceSum(across, [2]), op.Gather(by_column, columns))
    planes = op.Reshape(
        op.Transpose(op.Flatten(both, axis=2)), op.Concat([1, 3], op.Shape(totals, end=1), [-1], axis=0)
    )
    return op.Floor(op.Slice(planes / totals, [0, 0], size, [2, 3]) + 0.5)


@script()
def _planes(pixels: UINT8) -> FLOAT:
    return op.Cast(op.Unsqueeze(op.Transpose(pixels, perm=[2, 0, 1]), [0]), to=FLOAT.dtype)


@script()
def as_pillow(pixels: UINT8, size: INT64) -> FLOAT:
    if op.ReduceMax(op.Abs(op.Shape(pixels, end=2) - size), keepdims=0) > 0:
        resized = _resampled(pixels, size)
    else:
        resized = _planes(pixels)
    return resized


@script()
def without_antialiasing(pixels: UINT8, size: INT64) -> FLOAT:
    return op.Resize(_planes(pixels), None, None, op.Concat([1, 3], size, axis=0), mode="linear")
