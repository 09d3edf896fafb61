"""Deformable attention as a module: the projections around the operator."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.grid import Grid
from detr.ops.deformable_attention import deformable_attention
from detr.ops.layers import linear
from detr.ops.products import runs_on_cpu
from detr.structures.roles import Role


class DeformableAttention(nn.Module):
    """`points` gives the sampling points of each level. D-FINE's has no projections of its values and its output."""

    roles: ClassVar = {"offsets": Role.SAMPLING_OFFSETS}

    def __init__(
        self,
        config: ModelConfig,
        *,
        heads: int | None = None,
        points: Sequence[int] = (),
        projections: bool = True,
    ) -> None:
        super().__init__()
        self.heads, self.points = heads or config.heads, list(points) or [config.points] * config.levels
        self.kernels: str = config.kernels
        samples = self.heads * sum(self.points)
        self.value = linear(config.width, config.width) if projections else nn.Identity()
        self.offsets = linear(config.width, 2 * samples, gain=0)
        self.weights = linear(config.width, samples, gain=0)
        self.output = linear(config.width, config.width) if projections else nn.Identity()

        # Each head starts looking in its own direction, each point one cell further out.
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        directions = torch.stack([angles.cos(), angles.sin()], -1)
        directions /= directions.abs().amax(-1, keepdim=True)
        distances = torch.cat([torch.arange(1, count + 1) for count in self.points])
        self.offsets.bias = nn.Parameter((directions[:, None] * distances[:, None]).flatten())

    def values(self, tokens: Tensor, grid: Grid) -> Tensor:
        """(B, S, heads, D). Apart from `forward`, so that several layers can share them."""
        values = self.value(tokens)
        if not (runs_on_cpu(values) and values.is_cpu) or grid.padding.any():  # asking would stall a GPU
            values = values * ~grid.padding[..., None]
        return values.unflatten(-1, (self.heads, -1))

    def forward(self, queries: Tensor, references: Tensor, values: Tensor, grid: Grid) -> Tensor:
        """queries (B, Q, C) look around `references`, which are points (B, Q, 2) or boxes (B, Q, 4)."""
        offsets = self.offsets(queries).float().unflatten(-1, (self.heads, -1, 2))
        weights = self.weights(queries).float().unflatten(-1, (self.heads, -1)).softmax(-1)
        references = grid.on_levels(references)
        if len(set(self.points)) == 1:
            return self.output(self._sample(values, grid.shapes, references, offsets, weights, grid))
        # The operator takes one number of points, so each level gets its own call.
        levels = zip(
            values.split([h * w for h, w in grid.shapes], 1),
            ([shape] for shape in grid.shapes),
            references.split(1, 2),
            offsets.split(self.points, 3),
            weights.split(self.points, 3),
            strict=True,
        )
        first, *rest = (self._sample(*level, grid) for level in levels)
        return self.output(sum(rest, first))

    def _sample(
        self,
        values: Tensor,
        shapes: list[tuple[int, int]],
        references: Tensor,
        offsets: Tensor,
        weights: Tensor,
        grid: Grid,
    ) -> Tensor:
        """On levels with equally many points. references (B, Q, levels, ·), weights (B, Q, heads, levels·points)."""
        points = int(weights.shape[-1]) // len(shapes)
        offsets, weights = (x.unflatten(3, (len(shapes), points)) for x in (offsets, weights))
        references = references[:, :, None, :, None]  # (B, Q, 1, levels, 1, ·)
        unit = grid.cell_sizes[:, None] if references.shape[-1] == 2 else references[..., 2:] / (2 * points)
        # Repeated for each point: broadcasting around an axis of 2 is many times slower.
        centre, unit = (torch.cat([x] * points, -2) for x in (references[..., :2], unit))
        return deformable_attention(
            values, shapes, torch.addcmul(centre, offsets, unit), weights, self.kernels
        )
