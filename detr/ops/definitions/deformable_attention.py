"""Multi-scale deformable attention: a weighted sum of bilinear samples."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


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
