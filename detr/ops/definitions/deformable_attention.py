"""Multi-scale deformable attention: a weighted sum of bilinear samples."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def definition(
    values: Tensor,
    spatial_shapes: Sequence[tuple[int, int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """The specification, and what is exported.

    values:             (B, S, heads, D), the cells of all levels, level after level and row after row
    spatial_shapes:     height and width of each level
    sampling_locations: (B, Q, heads, levels, points, 2), x and y as fractions of the level; a sample outside is 0
    attention_weights:  (B, Q, heads, levels, points)
    returns             (B, Q, heads·D)
    """
    batch, _, heads, head_dim = values.shape
    grids = (2 * sampling_locations - 1).transpose(1, 2).flatten(0, 1)  # (B·heads, Q, levels, points, 2)
    weights = attention_weights.transpose(1, 2).flatten(0, 1)[:, None]  # (B·heads, 1, Q, levels, points)
    levels = values.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in spatial_shapes], -1)
    sums = []
    for level, (cells, shape) in enumerate(zip(levels, spatial_shapes, strict=True)):
        samples = F.grid_sample(cells.unflatten(-1, shape), grids[:, :, level], align_corners=False)
        sums.append((samples * weights[:, :, :, level]).sum(-1))  # (B·heads, D, Q)
    summed = sum(sums[1:], sums[0])
    return summed.reshape(batch, heads * head_dim, sampling_locations.shape[1]).transpose(1, 2)
