"""The relation bias as an operator of torch, which runs a kernel or the definition."""

import torch
from torch import Tensor

from detr.ops.definitions.relation_bias import FEATURES, definition
from detr.ops.dispatch import register, run_definition, use_kernel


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


def _output_shape(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> tuple[int, ...]:
    return source.shape[0], bias.shape[0], source.shape[1], target.shape[1]


_ARGUMENTS = "Tensor source, Tensor target, Tensor weight, Tensor bias"
register("relation_bias", _ARGUMENTS, learned=(2, 3), output_shape=_output_shape)
