"""The overlap of ranked boxes, by a kernel or by the definition."""

import torch
from torch import Tensor

from detr.ops.definitions.duplicates import definition
from detr.ops.dispatch import kernel_module, use_kernel


@torch.no_grad()
def overlap_with_earlier(corners: Tensor, kernels: str = "auto") -> Tensor:
    """`definition` in float32. A GPU needs no kernel for it."""
    corners = corners.float()
    if corners.is_cpu and type(corners) is Tensor and use_kernel("duplicates", kernels, corners):
        return kernel_module("duplicates", corners.device).forward(corners.detach())
    return definition(corners)
