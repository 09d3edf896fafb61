"""Multi-scale deformable attention: a weighted sum of bilinear samples."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from detr.ops.dispatch import kernel_module, use_kernel, without_autocast


def definition(values: Tensor, shapes: Sequence[tuple[int, int]], places: Tensor, weights: Tensor) -> Tensor:
    """The specification, and what is exported.

    values:  (B, S, heads, D), the cells of all levels, level after level and row after row
    shapes:  height and width of each level
    places:  (B, Q, heads, levels, points, 2), x and y as fractions of the level; zero outside
    weights: (B, Q, heads, levels, points)
    returns  (B, Q, heads·D)
    """
    batch, _, heads, depth = values.shape
    grids = (2 * places - 1).transpose(1, 2).flatten(0, 1)  # (B·heads, Q, levels, points, 2)
    weights = weights.transpose(1, 2).flatten(0, 1)[:, None]  # (B·heads, 1, Q, levels, points)
    levels = values.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], -1)
    sums = []
    for level, (cells, shape) in enumerate(zip(levels, shapes, strict=True)):
        samples = F.grid_sample(cells.unflatten(-1, shape), grids[:, :, level], align_corners=False)
        sums.append((samples * weights[:, :, :, level]).sum(-1))  # (B·heads, D, Q)
    return sum(sums[1:], sums[0]).reshape(batch, heads * depth, places.shape[1]).transpose(1, 2)


def deformable_attention(
    values: Tensor, shapes: Sequence[tuple[int, int]], places: Tensor, weights: Tensor, kernels: str = "auto"
) -> Tensor:
    """`definition`, computed in float32 and returned in the dtype of `values`."""
    if use_kernel("deformable_attention", kernels, values, places, weights):
        _check_shapes(values, shapes, places, weights)
        sides = [side for shape in shapes for side in shape]
        return torch.ops.detr.deformable_attention(values, sides, places.float(), weights.float())
    with without_autocast(values.device):
        return definition(values.float(), shapes, places.float(), weights.float()).to(values.dtype)


def _check_shapes(values: Tensor, shapes: Sequence[tuple[int, int]], places: Tensor, weights: Tensor) -> None:
    """The kernels index memory by these sizes, unchecked."""
    if not (
        values.ndim == 4
        and weights.ndim == 5
        and places.shape == (*weights.shape, 2)
        and (weights.shape[0], *weights.shape[2:4]) == (values.shape[0], values.shape[2], len(shapes))
        and all(h > 0 and w > 0 for h, w in shapes)
        and sum(h * w for h, w in shapes) == values.shape[1]
    ):
        raise ValueError(
            f"Values {tuple(values.shape)}, levels {list(shapes)}, places {tuple(places.shape)} and weights "
            f"{tuple(weights.shape)} do not fit (B, cells of all levels, heads, D), "
            "(B, Q, heads, levels, points, 2) and (B, Q, heads, levels, points)."
        )


# As operators of torch, the kernels are opaque to torch.compile and visible to the profiler.
_ARGUMENTS = "Tensor values, SymInt[] sides, Tensor places, Tensor weights"
torch.library.define("detr::deformable_attention", f"({_ARGUMENTS}) -> Tensor")
torch.library.define(
    "detr::deformable_attention_backward", f"(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)"
)


def _for_kernel(values: Tensor, sides: list[int], places: Tensor, weights: Tensor) -> tuple:
    shapes = list(zip(sides[::2], sides[1::2], strict=True))
    return values.contiguous(), shapes, places.contiguous(), weights.contiguous()


@torch.library.impl("detr::deformable_attention", "default")
def _forward(values: Tensor, *rest: Any) -> Tensor:
    return kernel_module("deformable_attention", values.device).forward(*_for_kernel(values, *rest))


@torch.library.impl("detr::deformable_attention_backward", "default")
def _backward(grad: Tensor, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    return kernel_module("deformable_attention", grad.device).backward(
        grad.contiguous(), *_for_kernel(*inputs)
    )


@torch.library.register_fake("detr::deformable_attention")
def _forward_shape(values: Tensor, sides: list[int], places: Tensor, weights: Tensor) -> Tensor:
    return values.new_empty(*places.shape[:2], values.shape[2] * values.shape[3])


@torch.library.register_fake("detr::deformable_attention_backward")
def _backward_shapes(
    grad: Tensor, values: Tensor, sides: list[int], places: Tensor, weights: Tensor
) -> tuple:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (values, places, weights))


def _remember(ctx: Any, inputs: tuple, output: Tensor) -> None:
    values, ctx.sides, places, weights = inputs
    ctx.save_for_backward(values, places, weights)


def _gradients(ctx: Any, grad: Tensor) -> tuple:
    values, places, weights = ctx.saved_tensors
    d_values, *rest = torch.ops.detr.deformable_attention_backward(grad, values, ctx.sides, places, weights)
    return d_values, None, *rest


torch.library.register_autograd("detr::deformable_attention", _gradients, setup_context=_remember)
