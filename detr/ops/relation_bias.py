"""The relation bias as an operator of torch, which runs a kernel or the definition."""

from typing import Any

import torch
from torch import Tensor

from detr.ops.definitions.relation_bias import FEATURES, definition
from detr.ops.dispatch import kernel_module, run_definition, use_kernel


def relation_bias(
    source: Tensor, target: Tensor, weight: Tensor, bias: Tensor, kernels: str = "auto"
) -> Tensor:
    """`definition` in float32: at this scale, half-precision angles would be noise."""
    fused = use_kernel("relation_bias", kernels, source, target, weight, bias)
    inputs = source.detach().float(), target.detach().float(), weight.float(), bias.float()
    if fused:
        _check_shapes(*inputs)
        return torch.ops.detr.relation_bias(*inputs)
    return run_definition(definition, *inputs)


def _check_shapes(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> None:
    """The kernels index memory by these sizes, unchecked."""
    if not (
        source.shape[2:] == target.shape[2:] == (4,)
        and source.shape[0] == target.shape[0]
        and bias.ndim == 1
        and weight.shape == (bias.shape[0], 4 * FEATURES)
    ):
        raise ValueError(
            f"Boxes {tuple(source.shape)} and {tuple(target.shape)}, weight {tuple(weight.shape)} and bias "
            f"{tuple(bias.shape)} do not fit (B, I, 4), (B, J, 4), (heads, {4 * FEATURES}) and (heads,)."
        )


_ARGUMENTS = "Tensor source, Tensor target, Tensor weight, Tensor bias"
torch.library.define("detr::relation_bias", f"({_ARGUMENTS}) -> Tensor")
torch.library.define("detr::relation_bias_backward", f"(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor)")


@torch.library.impl("detr::relation_bias", "default")
def _forward(*inputs: Tensor) -> Tensor:
    return kernel_module("relation_bias", inputs[0].device).forward(*(x.contiguous() for x in inputs))


@torch.library.impl("detr::relation_bias_backward", "default")
def _backward(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    return kernel_module("relation_bias", inputs[0].device).backward(*(x.contiguous() for x in inputs))


@torch.library.register_fake("detr::relation_bias")
def _forward_shape(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return source.new_empty(source.shape[0], bias.shape[0], source.shape[1], target.shape[1])


@torch.library.register_fake("detr::relation_bias_backward")
def _backward_shapes(grad: Tensor, source: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> tuple:
    return weight.new_empty(weight.shape), bias.new_empty(bias.shape)


def _save_for_backward(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, grad: Tensor) -> tuple:
    return None, None, *torch.ops.detr.relation_bias_backward(grad, *ctx.saved_tensors)


torch.library.register_autograd("detr::relation_bias", _gradients, setup_context=_save_for_backward)
