"""From the backbone's maps to levels of one width."""

from collections.abc import Sequence

from torch import Tensor, nn

from detr.config import ModelConfig


class Neck(nn.Module):
    """A 1×1 convolution for each map, and a strided 3×3 one for each further level."""

    def __init__(self, config: ModelConfig, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        width, self.strides = config.width, list(strides)
        convolutions = [nn.Conv2d(inputs, width, 1, bias=False) for inputs in channels]
        for extra in range(config.levels - len(channels)):
            convolutions.append(nn.Conv2d(width if extra else channels[-1], width, 3, 2, 1, bias=False))
            self.strides.append(2 * self.strides[-1])
        for convolution in convolutions:
            nn.init.xavier_uniform_(convolution.weight)
        self.levels = nn.ModuleList(nn.Sequential(each, nn.GroupNorm(32, width)) for each in convolutions)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        levels = [level(x) for level, x in zip(self.levels, maps, strict=False)]
        coarser = maps[-1]
        for level in list(self.levels)[len(maps) :]:
            coarser = level(coarser)
            levels.append(coarser)
        return levels
