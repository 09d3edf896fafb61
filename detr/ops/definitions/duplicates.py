"""How much each box of a ranked list repeats a better one."""

import torch
from torch import Tensor

from detr.ops.boxes import pairwise_iou


def definition(corners: Tensor) -> Tensor:
    """The specification, and what is exported.

    corners: (B, N, 4), the best box first
    returns  (B, N), each box's highest IoU with an earlier one
    """
    rank = torch.arange(corners.shape[1], device=corners.device)
    return (pairwise_iou(corners, corners) * (rank[:, None] < rank)).amax(1)
