"""Multi-scale deformable attention as an operator of torch, which runs a kernel or the definition."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detr.ops.definitions.deformable_attention import definition
from detr.ops.dispatch import register, run_definition, use_kernel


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


def _output_shape(values: Tensor, _: list[int], locations: Tensor, weights: Tensor) -> tuple[int, ...]:
    return *locations.shape[:2], values.shape[2] * values.shape[3]


# A schema has no list of pairs, so the kernels get each level's height and width in one flat list.
_ARGUMENTS = "Tensor values, SymInt[] flat_shapes, Tensor sampling_locations, Tensor attention_weights"
register("deformable_attention", _ARGUMENTS, learned=(0, 2, 3), output_shape=_output_shape)
