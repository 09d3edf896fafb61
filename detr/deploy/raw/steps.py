"""Before and after the detector, in ONNX Script. Sizes are int64 (height, width).

Detections are rows (N, 8) of float32: x1, y1, x2, y2 in the picture's pixels, the score, the label, the window, and a
number by which its further shapes are found.
"""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

from onnxscript import FLOAT, INT64, UINT8, script
from onnxscript import opset18 as op


@script()
def whole_picture(image: UINT8) -> INT64:
    """(4,) its corners."""
    return op.Concat([0, 0], op.Gather(op.Shape(image), [1, 0]), axis=0)


@script()
def crop(image: UINT8, window: INT64) -> tuple[UINT8, INT64]:
    """From (H, W, 3): the window as (h, w, 3), and its size."""
    part = op.Slice(image, window[:2], window[2:], [1, 0])
    return part, op.Shape(part, end=2)


@script()
def fit(size: INT64, landscape: INT64, portrait: INT64) -> INT64:
    """As `Fit` does, into the one of these two sizes that suits the picture."""
    most = op.Where(size[0] <= size[1], landscape, portrait)
    axis = op.Where(most[0] * size[1] <= most[1] * size[0], 0, 1)
    return op.Max(size * op.Gather(most, axis) / op.Gather(size, axis), 1)


@script()
def shrunk_into(resized: INT64, size: INT64, canvas: INT64) -> INT64:
    """As `Canvas` does to a picture of `size`, which the model's own rule has `resized`."""
    return op.Where(op.ReduceMax(resized - canvas) <= 0, resized, fit(size, canvas, canvas))


@script()
def normalise_and_pad(pixels: FLOAT, mean: FLOAT, std: FLOAT, multiples: INT64) -> tuple[FLOAT, INT64]:
    """The detector's two inputs."""
    size = op.Shape(pixels, start=2)
    padding = op.Concat([0, 0, 0, 0, 0, 0], op.Mod(-size, multiples), axis=0)
    return op.Pad((pixels - mean) / std, padding), op.Unsqueeze(size, [0])


@script()
def confident(
    scores: FLOAT, labels: INT64, boxes: FLOAT, thresholds: FLOAT, window: INT64, number: INT64
) -> FLOAT:
    """The rows of the detector's outputs that reach their class's threshold."""
    corners = op.Cast(window, to=FLOAT.dtype)
    origin, sides = op.Tile(corners[:2], [2]), op.Tile(corners[2:] - corners[:2], [2])
    columns = op.Concat(
        scores,
        op.Cast(labels, to=FLOAT.dtype),
        op.Expand(op.Cast(number, to=FLOAT.dtype), op.Shape(scores)),
        op.Unsqueeze(op.Cast(op.Range(0, op.Size(scores), 1), to=FLOAT.dtype), [0]),
        axis=0,
    )
    rows = op.Concat(op.Clip(boxes[0], 0.0, 1.0) * sides + origin, op.Transpose(columns), axis=1)
    return op.Compress(rows, scores[0] >= op.Gather(thresholds, labels[0]), axis=0)


@script()
def suppress(rows: FLOAT, classes: FLOAT, iou: FLOAT) -> FLOAT:
    """NMS within each of `classes` (C, 1). Ranks stand in for the scores, so that of two ties the earlier wins."""
    ranks = op.Cast(op.Range(op.Shape(rows)[0], 0, -1), to=FLOAT.dtype)
    by_class = op.Where(op.Gather(rows, 5, axis=1) == classes, ranks, 0.0)
    boxes = op.Unsqueeze(op.Gather(rows, [0, 1, 2, 3], axis=1), [0])
    chosen = op.NonMaxSuppression(boxes, op.Unsqueeze(by_class, [0]), op.Shape(ranks), iou, [0.5])
    kept = op.ScatterElements(
        ranks * 0.0, op.Gather(chosen, 2, axis=1), op.ConstantOfShape(op.Shape(chosen, end=1)) + 1.0
    )
    return op.Compress(rows, kept > 0.0, axis=0)


@script()
def outputs(rows: FLOAT) -> tuple[FLOAT, FLOAT, INT64]:
    """Boxes, scores and labels."""
    labels = op.Cast(op.Gather(rows, 5, axis=1), to=INT64.dtype)
    return op.Gather(rows, [0, 1, 2, 3], axis=1), op.Gather(rows, 4, axis=1), labels
