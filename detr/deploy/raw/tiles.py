"""`Tiling.windows` and `inference.tiling.merge` in ONNX Script, on the rows of `steps`. Tests hold them equal."""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

from functools import cache
from typing import Any

from onnxscript import BOOL, DOUBLE, FLOAT, INT64, script
from onnxscript import opset18 as op

from detr.deploy.raw.quadrilaterals import corners_in, corners_of, ious
from detr.inference.tiling import EDGE, SAME_OBJECT

_CORNERS = [0, 1, 2, 3]
_FAR = 1e9  # beyond any picture


@script()
def _starts(length: INT64, side: INT64, stride: DOUBLE) -> INT64:
    spare = op.Cast(op.Max(length - side, 0), to=DOUBLE.dtype)
    steps = op.Ceil(spare / stride)
    return op.Cast(op.Round(op.Range(0.0, steps + 1.0, 1.0) * (spare / op.Max(steps, 1.0))), to=INT64.dtype)


@script()
def windows(picture: INT64, side: INT64, stride: DOUBLE, whole_picture: BOOL) -> tuple[INT64, INT64]:
    """(V, 4) corners, and V."""
    lefts = op.Reshape(_starts(picture[2], side, stride), [1, -1, 1])
    tops = op.Reshape(_starts(picture[3], side, stride), [-1, 1, 1])
    low = op.Reshape(lefts * [1, 0] + tops * [0, 1], [-1, 2])
    tiles = op.Concat(low, op.Min(low + side, picture[2:]), axis=1)
    wanted = op.Reshape(whole_picture & (op.Shape(tiles)[0] > 1), [1])
    corners = op.Concat(op.Compress(op.Unsqueeze(picture, [0]), wanted, axis=0), tiles, axis=0)
    return corners, op.Shape(corners)[0]


@script()
def _any(flags: BOOL) -> BOOL:
    """Along the last axis."""
    return op.ReduceSum(op.Cast(flags, to=FLOAT.dtype), [-1], keepdims=0) > 0.0


@script()
def _true_at(flags: BOOL) -> INT64:
    return op.Reshape(op.NonZero(flags), [-1])


@script()
def _outward(boxes: FLOAT) -> FLOAT:
    """With the first corner negated, a box holds another if all four of its numbers are larger."""
    return op.Gather(boxes, _CORNERS, axis=-1) * [-1.0, -1.0, 1.0, 1.0]


@script()
def _area(outward: FLOAT) -> FLOAT:
    sides = op.Relu(op.Gather(outward, [0, 1], axis=-1) + op.Gather(outward, [2, 3], axis=-1))
    return op.Gather(sides, 0, axis=-1) * op.Gather(sides, 1, axis=-1)


@script()
def upright_ious(mine: FLOAT, theirs: FLOAT, region: FLOAT) -> FLOAT:
    a, b = op.Unsqueeze(op.Min(_outward(mine), region), [1]), op.Min(_outward(theirs), region)
    shared = _area(op.Min(a, b))
    return shared / op.Max(_area(a) + _area(b) - shared, 1e-12)


@script()
def rotated_ious(mine: FLOAT, theirs: FLOAT, region: FLOAT) -> FLOAT:
    """Of rows `with_corners`."""
    reaching = op.Unsqueeze(_area(op.Min(_outward(mine), region)), [1]) * _area(
        op.Min(_outward(theirs), region)
    )
    wanted = (reaching > 0.0) & (mine[:, 5:6] == theirs[:, 5])
    return ious(corners_in(mine), corners_in(theirs), wanted, corners_of(_outward(region)))


@script()
def _partners(mine: FLOAT, theirs: FLOAT, overlaps: FLOAT) -> INT64:
    """(2, links): the rows of two windows that are each other's best match, by their IoUs where both see them."""
    alike = (overlaps > SAME_OBJECT) & (mine[:, 5:6] == theirs[:, 5])
    affinity = op.Where(alike, overlaps * op.Sqrt(mine[:, 4:5] * theirs[:, 4]), -1.0)
    return op.NonZero(alike & (op.Hardmax(affinity, axis=0) * op.Hardmax(affinity, axis=1) > 0.0))


@cache
def merging_by(measure: Any) -> Any:
    """`merge`, where `measure` is one of the two IoUs."""

    @script()
    def objects_of(rows: FLOAT, windows: INT64) -> INT64:
        """(N,) for each row, the first of those that show its object."""
        view, regions = (
            op.Cast(op.Gather(rows, 6, axis=1), to=INT64.dtype),
            _outward(op.Cast(windows, to=FLOAT.dtype)),
        )
        overlaps = op.Min(op.Unsqueeze(regions, [1]), regions)
        pairs = op.Transpose(op.NonZero(op.Trilu(_area(overlaps), 1)))
        ones, others = op.Range(0, 0, 1), op.Range(0, 0, 1)
        for index in range(op.Shape(pairs)[0]):
            pair = op.Gather(pairs, index)
            mine, theirs = _true_at(view == pair[0]), _true_at(view == pair[1])
            if op.Size(mine) * op.Size(theirs) > 0:
                a, b = op.Gather(rows, mine), op.Gather(rows, theirs)
                links = _partners(a, b, measure(a, b, op.GatherND(overlaps, pair)))
                one, other = op.Gather(mine, op.Gather(links, 0)), op.Gather(theirs, op.Gather(links, 1))
                ones, others = op.Concat(ones, one, other, axis=0), op.Concat(others, other, one, axis=0)

        objects, spreading = op.Range(0, op.Size(view), 1), op.Size(ones) > 0
        while spreading:
            lower = op.ScatterElements(objects, ones, op.Gather(objects, others), reduction="min")
            spreading = _any(lower < objects)
            objects = op.Identity(lower)
        return objects

    @script()
    def merge(rows: FLOAT, windows: INT64, picture: INT64) -> tuple[FLOAT, INT64]:
        """One row for each object, best first and newly numbered. And (N,) for each of the given rows, the number
        of the object to whose shapes it belongs, or N if it is left out."""
        total = op.Shape(rows)[0]
        owners = op.Expand(total, op.Shape(rows, end=1))
        corners = op.Cast(windows, to=FLOAT.dtype)
        seams = op.Not(windows == picture)
        margins = EDGE * op.Tile(corners[:, 2:] - corners[:, :2], [1, 2])
        interiors = _outward(corners) - op.Where(seams, margins, -_FAR)
        if op.Size(rows) > 0:
            inside = op.Not(_any(op.Unsqueeze(_outward(rows), [1]) > interiors))  # (N, V)
            cut = op.Not(op.GatherElements(inside, op.Cast(rows[:, 6:7], to=INT64.dtype), axis=1)[:, 0])
            # Where another tile has a clear sight of a cut box, that tile knows better what is there.
            kept = _true_at(op.Not(cut & _any(inside & _any(seams))))
            _scores, order = op.TopK(op.Gather(rows[:, 4], kept), op.Shape(kept))
            ranked = op.Gather(kept, order)
            found, cut = op.Gather(rows, ranked), op.Gather(cut, ranked)

            # An object takes the box of its best uncut piece, or else the union of all.
            objects, boxes, count = objects_of(found, windows), _outward(found), op.Size(kept)
            each = op.Range(0, count, 1)
            uncut = op.Where(cut, count, each)
            whole = op.ScatterElements(uncut, objects, uncut, reduction="min")
            unions = op.ScatterND(boxes, op.Unsqueeze(objects, [1]), boxes, reduction="max")
            chosen = op.Gather(op.Concat(boxes, unions, axis=0), op.Where(whole < count, whole, count + each))
            numbers = op.Unsqueeze(op.Cast(each, to=FLOAT.dtype), [1])
            rows = op.Compress(
                op.Concat(_outward(chosen), found[:, 4:7], numbers, axis=1), objects == each, axis=0
            )
            best = op.Gather(whole, objects)
            owners = op.ScatterElements(
                owners, ranked, op.Where((best == each) | (best == count), objects, total)
            )
        return rows, owners

    return merge
