"""Deformable attention as a module: the projections around the operator."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.grid import Grid
from detr.models.layers import linear
from detr.models.roles import Role
from detr.ops.deformable_attention import deformable_attention


class DeformableAttention(nn.Module):
    roles: ClassVar = {"offsets": Role.SAMPLING_OFFSETS}

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads, self.levels, self.points = config.heads, config.levels, config.points
        self.kernels: str = config.kernels
        samples = self.heads * self.levels * self.points
        self.value = linear(config.width, config.width)
        self.offsets = linear(config.width, 2 * samples, gain=0)
        self.weights = linear(config.width, samples, gain=0)
        self.output = linear(config.width, config.width)

        # Each head starts looking in its own direction, each point one cell further out.
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        directions = torch.stack([angles.cos(), angles.sin()], -1)
        directions /= directions.abs().amax(-1, keepdim=True)
        steps = directions[:, None, None] * torch.arange(1, self.points + 1)[:, None]
        self.offsets.bias = nn.Parameter(steps.repeat(1, self.levels, 1, 1).flatten())

    def values(self, tokens: Tensor, grid: Grid) -> Tensor:
        """(B, S, heads, D). Apart from `forward`, so that several sets of queries can share them."""
        return (self.value(tokens) * ~grid.padding[..., None]).unflatten(-1, (self.heads, -1))

    def forward(self, queries: Tensor, references: Tensor, values: Tensor, grid: Grid) -> Tensor:
        """queries (B, Q, C) look around `references`, which are points (B, Q, 2) or boxes (B, Q, 4)."""
        offsets = self.offsets(queries).float().unflatten(-1, (self.heads, self.levels, self.points, 2))
        weights = self.weights(queries).float().unflatten(-1, (self.heads, -1)).softmax(-1)
        references = grid.on_levels(references)[:, :, None, :, None]  # (B, Q, 1, levels, 1, ·)
        if references.shape[-1] == 2:
            unit = grid.cell_sizes[:, None]
        else:
            unit = references[..., 2:] / (2 * self.points)
        # Repeated for each point: broadcasting around an axis of 2 is many times slower.
        centre, unit = (torch.cat([x] * self.points, -2) for x in (references[..., :2], unit))
        sampling_locations = torch.addcmul(centre, offsets, unit)
        weights = weights.unflatten(-1, (self.levels, self.points))
        return self.output(
            deformable_attention(values, grid.shapes, sampling_locations, weights, self.kernels)
        )
