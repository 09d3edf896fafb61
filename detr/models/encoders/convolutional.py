"""A feature pyramid of residual convolutions. It learns from few images much sooner than attention does."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.grid import Grid, to_tokens
from detr.ops.layers import conv_norm


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = conv_norm(width, width, activation=True)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class ConvolutionalEncoder(nn.Module):
    """From the coarsest level down, each adds the one above it and passes through its own blocks.

    The finest level has most of the cells, so it gets `model.encoder_layers` blocks and the others twice as many.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        depths = [config.encoder_layers * (2 if level else 1) for level in range(config.levels)]
        self.layers = nn.ModuleList(
            nn.Sequential(*(Residual(config.width) for _ in range(n))) for n in depths
        )
        self.norm = nn.LayerNorm(config.width)

    def forward(self, levels: Sequence[Tensor], grid: Grid) -> Tensor:
        outputs: list[Tensor] = []
        for level, blocks in reversed(list(zip(levels, self.layers, strict=True))):
            if outputs:
                level = level + F.interpolate(outputs[0], level.shape[-2:], mode="bilinear")
            outputs.insert(0, blocks(level))
        return self.norm(to_tokens(outputs))
