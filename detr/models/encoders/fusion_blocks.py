"""The convolutional blocks with which the hybrid encoder fuses two levels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.ops.layers import conv_norm


def conv_silu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    return conv_norm(inputs, outputs, kernel, stride).append(nn.SiLU(inplace=True))


class RepVGG(nn.Module):
    """A 3×3 and a 1×1 convolution side by side (arXiv 2101.03697)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide, self.narrow = conv_norm(width, width, 3), conv_norm(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.wide(x) + self.narrow(x))


class CrossStage(nn.Module):
    """RT-DETR's: a chain of RepVGG blocks, and a bypass around it (CSPNet, arXiv 1911.11929)."""

    def __init__(self, inputs: int, outputs: int, branch: int, depth: int) -> None:
        super().__init__()
        self.input, self.bypass = conv_silu(inputs, branch), conv_silu(inputs, branch)
        self.blocks = nn.Sequential(*(RepVGG(branch) for _ in range(depth)))
        self.output = conv_silu(branch, outputs) if branch != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.blocks(self.input(x)) + self.bypass(x))


class LayerAggregation(nn.Module):
    """D-FINE's: half of the channels pass through two narrow stages, and all that they were on the way is mixed
    (GELAN, arXiv 2402.13616)."""

    def __init__(self, inputs: int, outputs: int, branch: int, depth: int) -> None:
        super().__init__()
        self.input = conv_silu(inputs, inputs)
        self.stages = nn.ModuleList(
            nn.Sequential(CrossStage(width, branch, branch, depth), conv_silu(branch, branch, 3))
            for width in (inputs // 2, branch)
        )
        self.output = conv_silu(inputs + 2 * branch, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.input(x)
        first = self.stages[0](x.chunk(2, 1)[1])
        return self.output(torch.cat([x, first, self.stages[1](first)], 1))
