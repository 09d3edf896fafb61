"""RF-DETR's neck: a C2f block for each map, with layer norms, so that it trains on batches of any size."""

from collections.abc import Sequence

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from detr.config import ModelConfig

_BOTTLENECKS = 3


class Projector(nn.Module):
    """Half of the channels pass through a chain of bottlenecks, and all that they were on the way is mixed."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        half = width // 2
        self.input = _convolution(inputs, width, 1)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(_convolution(half, half, 3), _convolution(half, half, 3))
            for _ in range(_BOTTLENECKS)
        )
        self.output = _convolution((2 + _BOTTLENECKS) * half, width, 1)
        self.norm = LayerNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.input(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            parts.append(bottleneck(parts[-1]))
        return self.norm(self.output(torch.cat(parts, 1)))


class ProjectorNeck(nn.Module):
    def __init__(self, config: ModelConfig, channels: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(Projector(inputs, config.width) for inputs in channels)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [level(x) for level, x in zip(self.levels, maps, strict=True)]


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, LayerNorm2d(outputs), nn.SiLU())
