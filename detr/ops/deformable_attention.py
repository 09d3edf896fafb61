"""Multi-scale deformable attention as an operator of torch, which runs a kernel or the definition."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detr.ops.definitions.deformable_attention import definition
from detr.ops.dispatch import kernel_module, run_definition, use_kernel


def deformable_attention(
    values: Tensor,
    spatial_shapes: Sequence[tuple[int, int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    kernels: str = "auto",
) -> Tensor:
    """`definition`, computed in float32 and returned in the dtype of `values`."""
    if use_kernel("deformable_attention", kernels, values, sampling_locations, attention_weights):
        _check_shapes(values, spatial_shapes, sampling_locations, attention_weights)
        flat_shapes = [side for shape in spatial_shapes for side in shape]
        return torch.ops.detr.deformable_attention(
            values, flat_shapes, sampling_locations.float(), attention_weights.float()
        )
    inputs = values.float(), spatial_shapes, sampling_locations.float(), attention_weights.float()
    return run_definition(definition, *inputs).to(values.dtype)


def _check_shapes(
    values: Tensor,
    spatial_shapes: Sequence[tuple[int, int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    """The kernels index memory by these sizes, unchecked."""
    if not (
        values.ndim == 4
        and attention_weights.ndim == 5
        and sampling_locations.shape == (*attention_weights.shape, 2)
        and (attention_weights.shape[0], *attention_weights.shape[2:4])
        == (values.shape[0], values.shape[2], len(spatial_shapes))
        and all(h > 0 and w > 0 for h, w in spatial_shapes)
        and sum(h * w for h, w in spatial_shapes) == values.shape[1]
    ):
        raise ValueError(
            f"values {tuple(values.shape)}, spatial_shapes {list(spatial_shapes)}, "
            f"sampling_locations {tuple(sampling_locations.shape)} and "
            f"attention_weights {tuple(attention_weights.shape)} do not fit (B, cells of all levels, heads, D), "
            "(B, Q, heads, levels, points, 2) and (B, Q, heads, levels, points)."
        )


# As operators of torch, the kernels are opaque to torch.compile and visible to the profiler.
_ARGUMENTS = "Tensor values, SymInt[] flat_shapes, Tensor sampling_locations, Tensor attention_weights"
torch.library.define("detr::deformable_attention", f"({_ARGUMENTS}) -> Tensor")
torch.library.define(
    "detr::deformable_attention_backward", f"(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)"
)


def _for_kernel(
    values: Tensor, flat_shapes: list[int], sampling_locations: Tensor, attention_weights: Tensor
) -> tuple:
    spatial_shapes = list(zip(flat_shapes[::2], flat_shapes[1::2], strict=True))
    return (
        values.contiguous(),
        spatial_shapes,
        sampling_locations.contiguous(),
        attention_weights.contiguous(),
    )


@torch.library.impl("detr::deformable_attention", "default")
def _forward(values: Tensor, *rest: Any) -> Tensor:
    return kernel_module("deformable_attention", values.device).forward(*_for_kernel(values, *rest))


@torch.library.impl("detr::deformable_attention_backward", "default")
def _backward(grad: Tensor, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    return kernel_module("deformable_attention", grad.device).backward(
        grad.contiguous(), *_for_kernel(*inputs)
    )


@torch.library.register_fake("detr::deformable_attention")
def _forward_shape(
    values: Tensor, flat_shapes: list[int], sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    return values.new_empty(*sampling_locations.shape[:2], values.shape[2] * values.shape[3])


@torch.library.register_fake("detr::deformable_attention_backward")
def _backward_shapes(
    grad: Tensor,
    values: Tensor,
    flat_shapes: list[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> tuple:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (values, sampling_locations, attention_weights))


def _save_for_backward(ctx: Any, inputs: tuple, output: Tensor) -> None:
    values, ctx.flat_shapes, sampling_locations, attention_weights = inputs
    ctx.save_for_backward(values, sampling_locations, attention_weights)


def _gradients(ctx: Any, grad: Tensor) -> tuple:
    values, sampling_locations, attention_weights = ctx.saved_tensors
    grad_values, *rest = torch.ops.detr.deformable_attention_backward(
        grad, values, ctx.flat_shapes, sampling_locations, attention_weights
    )
    return grad_values, None, *rest


torch.library.register_autograd("detr::deformable_attention", _gradients, setup_context=_save_for_backward)
