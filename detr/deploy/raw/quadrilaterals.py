"""`structures.quadrilaterals.ious`, and NMS by it, in ONNX Script. Corners are (N, 4, 2)."""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

from onnxscript import BOOL, DOUBLE, FLOAT, script
from onnxscript import opset18 as op

from detr.structures.quadrilaterals import PARALLEL, SHRINKING

_SECOND, _THIRD = SHRINKING[1:]


@script()
def _cross(a: DOUBLE, b: DOUBLE) -> DOUBLE:
    x, y = op.Gather(b, 0, axis=-1), op.Gather(b, 1, axis=-1)
    return op.Gather(a, 0, axis=-1) * y - op.Gather(a, 1, axis=-1) * x


@script()
def _shared_area(starts: DOUBLE) -> DOUBLE:
    """(N,) from the corners (N, edges, 2) of one or more."""
    edges = op.Range(0, op.Shape(starts)[1], 1)
    steps = op.Gather(starts, edges / 4 * 4 + op.Mod(edges + 1, 4), axis=1) - starts
    lines = op.Unsqueeze(steps, [1])
    depths = _cross(lines, op.Unsqueeze(starts, [2]) - op.Unsqueeze(starts, [1]))
    slopes = _cross(lines, op.Unsqueeze(steps, [2]))
    crossings = -depths / (slopes + op.Cast(op.Abs(slopes) < PARALLEL, to=DOUBLE.dtype) * PARALLEL)
    is_other = op.Not(op.Unsqueeze(edges / 4, [1]) == edges / 4)
    enters, leaves = is_other & (slopes >= 0.0), is_other & (slopes < 0.0)
    first = op.ReduceMax(op.Cast(enters, to=DOUBLE.dtype) * crossings, [2], keepdims=0)
    cut = op.ReduceMax(op.Cast(leaves, to=DOUBLE.dtype) * (1.0 - crossings), [2], keepdims=0)
    return op.ReduceSum(op.Max(1.0 - cut - first, 0.0) * _cross(starts, steps), [1], keepdims=0) / 2.0


@script()
def _centred(corners: DOUBLE) -> DOUBLE:
    return corners - op.ReduceSum(corners, [1]) / 4.0


@script()
def _pair_ious(first: FLOAT, second: FLOAT, within: FLOAT) -> FLOAT:
    origin = op.Cast(op.Gather(first, [0], axis=1), to=DOUBLE.dtype)
    a, b = op.Cast(first, to=DOUBLE.dtype) - origin, op.Cast(second, to=DOUBLE.dtype) - origin
    region = op.Cast(within, to=DOUBLE.dtype) - origin
    b, region = b - _SECOND * _centred(b), region - _THIRD * _centred(region)
    own, others = _shared_area(op.Concat(a, region, axis=1)), _shared_area(op.Concat(b, region, axis=1))
    shared = op.Min(_shared_area(op.Concat(a, b, region, axis=1)), own, others)
    return op.Cast(shared / op.Max(own + others - shared, PARALLEL), to=FLOAT.dtype)


@script()
def ious(first: FLOAT, second: FLOAT, wanted: BOOL, within: FLOAT) -> FLOAT:
    """(N, M), and 0 for the pairs that are not `wanted`."""
    low, high = op.ReduceMin(second, [1], keepdims=0), op.ReduceMax(second, [1], keepdims=0)
    reach = op.Min(op.ReduceMax(first, [1]) - low, high - op.ReduceMin(first, [1]))
    pairs = op.NonZero(wanted & (op.ReduceMin(reach, [2], keepdims=0) > 0.0))
    result = op.ConstantOfShape(op.Shape(wanted))
    if op.Size(pairs) > 0:
        own = _pair_ious(
            op.Gather(first, op.Gather(pairs, 0)), op.Gather(second, op.Gather(pairs, 1)), within
        )
        result = op.ScatterND(result, op.Transpose(pairs), own)
    return result


@script()
def corners_of(box: FLOAT) -> FLOAT:
    return op.Gather(box, op.Reshape([0, 1, 2, 1, 2, 3, 0, 3], [4, 2]))


@script()
def suppress_corners(rows: FLOAT, corners: FLOAT, iou: FLOAT) -> FLOAT:
    """A row is kept if no better one that is kept beats it. Repeating that rule settles on greedy NMS."""
    if op.Size(rows) > 0:
        labels, ranks = op.Gather(rows, [5], axis=1), op.Range(0, op.Shape(rows)[0], 1)
        rivals = (labels == op.Transpose(labels)) & (op.Unsqueeze(ranks, [1]) > ranks)
        everywhere = corners_of(
            op.Concat(
                op.ReduceMin(corners, [0, 1], keepdims=0) - 1.0,
                op.ReduceMax(corners, [0, 1], keepdims=0) + 1.0,
                axis=0,
            )
        )
        beaten = op.Cast(ious(corners, corners, rivals, everywhere) > iou, to=FLOAT.dtype)
        kept, changing = op.Cast(ranks, to=FLOAT.dtype) * 0.0 + 1.0, op.Size(ranks) > 0
        while changing:
            now = op.Cast(op.MatMul(beaten, kept) < 0.5, to=FLOAT.dtype)
            changing = op.ReduceSum(op.Abs(now - kept), keepdims=0) > 0.0
            kept = op.Identity(now)
        rows = op.Compress(rows, kept > 0.0, axis=0)
    return rows


@script()
def with_corners(rows: FLOAT, corners: FLOAT) -> FLOAT:
    """As eight more columns."""
    return op.Concat(rows, op.Reshape(corners, [-1, 8]), axis=1)


@script()
def corners_in(rows: FLOAT) -> FLOAT:
    return op.Reshape(rows[:, 8:], [-1, 4, 2])
