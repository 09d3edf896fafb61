"""From the backbone's maps to levels of one width."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.projector import ProjectorNeck
from detr.ops.layers import conv_norm


class Neck(nn.Module):
    """A 1×1 convolution for each map, and a strided 3×3 one for each further level. Each has a group norm."""

    def __init__(self, config: ModelConfig, channels: Sequence[int]) -> None:
        super().__init__()
        width = config.width
        convolutions = [nn.Conv2d(inputs, width, 1, bias=False) for inputs in channels]
        for extra in range(config.levels - len(channels)):
            convolutions.append(nn.Conv2d(width if extra else channels[-1], width, 3, 2, 1, bias=False))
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


class LightNeck(nn.Module):
    """With batch norms, whose result does not depend on the rest of the image. Further levels start from the last
    projected one, which has far fewer channels than the backbone's map."""

    def __init__(self, config: ModelConfig, channels: Sequence[int]) -> None:
        super().__init__()
        width = config.encoder_width
        self.projections = nn.ModuleList(conv_norm(inputs, width, kernel=1) for inputs in channels)
        self.further = nn.ModuleList(
            conv_norm(width, width, stride=2, activation=True) for _ in range(config.levels - len(channels))
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        levels = [projection(x) for projection, x in zip(self.projections, maps, strict=True)]
        for halving in self.further:
            levels.append(halving(levels[-1]))
        return levels


NECKS: dict[str, Callable[[ModelConfig, Sequence[int]], nn.Module]] = {
    "deformable": Neck,
    "light": LightNeck,
    "projector": ProjectorNeck,
}
