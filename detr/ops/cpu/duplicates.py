"""Each box's highest IoU with an earlier one, without the table of all pairs."""

import numpy as np
import torch
from torch import Tensor

from detr.ops.cpu.runtime import kernel, run_tasks

_ZERO, _TINY = np.float32(0), np.float32(1e-12)


def forward(corners: Tensor) -> Tensor:
    sides, overlaps = corners.mT.contiguous().numpy(), torch.zeros(corners.shape[:2])
    rows = overlaps.numpy()
    run_tasks(lambda image: _raise_to_overlaps(sides[image], rows[image]), len(rows))
    return overlaps


@kernel("void(float32[:, ::1], float32[::1])")
def _raise_to_overlaps(sides: np.ndarray, overlaps: np.ndarray) -> None:
    """`sides` is (4, N). The inner loop goes over the later boxes, which are independent, so it is vectorised."""
    areas = np.maximum(sides[2] - sides[0], _ZERO) * np.maximum(sides[3] - sides[1], _ZERO)
    for first in range(len(overlaps)):
        x0, y0, x1, y1, area = (
            sides[0, first],
            sides[1, first],
            sides[2, first],
            sides[3, first],
            areas[first],
        )
        start = first + 1
        left, top, right, bottom = sides[0, start:], sides[1, start:], sides[2, start:], sides[3, start:]
        others, highest = areas[start:], overlaps[start:]
        for k in range(len(highest)):
            width = max(min(x1, right[k]) - max(x0, left[k]), _ZERO)
            shared = width * max(min(y1, bottom[k]) - max(y0, top[k]), _ZERO)
            highest[k] = max(highest[k], shared / max(area + others[k] - shared, _TINY))
