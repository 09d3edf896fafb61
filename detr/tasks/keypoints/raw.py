"""`FoundPoses` in ONNX Script."""

# mypy: ignore-errors
# The functions are compiled from their source, where literals and operators stand for tensors.

from collections.abc import Sequence

import numpy as np
from onnxscript import FLOAT, INT64, script
from onnxscript import opset18 as op

from detr.tasks.interface import RawSteps
from detr.tasks.keypoints.skeleton import Skeleton, most_points
from detr.tasks.raw import concatenated, in_picture, numbers


@script()
def poses_on_window(rows: FLOAT, poses: FLOAT, sizes: INT64, window: INT64, exists: FLOAT) -> FLOAT:
    """(N, k, 3). `exists` (classes, k, 1) is 0 past a class's last point."""
    own, labels = op.Gather(poses[0], numbers(rows)), op.Cast(op.Gather(rows, 5, axis=1), to=INT64.dtype)
    points = in_picture(op.Gather(own, [0, 1], axis=2), window)
    return op.Concat(points, op.Gather(own, [2], axis=2), axis=2) * op.Gather(exists, labels)


@script()
def joined_poses(pieces: FLOAT, owners: INT64, rows: FLOAT) -> FLOAT:
    places, scores = op.Unsqueeze(owners, [1]), op.Gather(pieces, [2], axis=2)
    blank = op.ConstantOfShape(op.Shape(scores) + [1, 0, 0])  # noqa: RUF005
    best = op.Gather(op.ScatterND(blank, places, scores, reduction="max"), owners)
    chosen = op.Cast(scores >= best, to=FLOAT.dtype)
    sums = op.ScatterND(op.Tile(blank, [1, 1, 3]), places, pieces * chosen, reduction="add")
    return op.Gather(sums / op.Max(op.ScatterND(blank, places, chosen, reduction="add"), 1.0), numbers(rows))


def steps(skeletons: Sequence[Skeleton]) -> RawSteps:
    count = most_points(skeletons)
    exists = np.arange(count) < np.array([[len(skeleton)] for skeleton in skeletons])
    return RawSteps(
        output=(FLOAT.dtype, ["found", count, 3]),
        on_window=poses_on_window,
        constants=[exists[..., None].astype(np.float32)],
        pieces=(FLOAT.dtype, [None, count, 3]),
        none=np.zeros((0, count, 3), np.float32),
        appended=concatenated,
        joined=joined_poses,
    )
