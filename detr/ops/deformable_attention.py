"""Multi-scale deformable attention as an operator of torch, which runs a kernel or the definition."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detr.ops.definitions.deformable_attention import definition
from detr.ops.dispatch import kernel_module, use_kernel, without_autocast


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
