"""The hybrid encoder of RT-DETR (arXiv 2304.08069) and D-FINE.

Only the coarsest level attends (the paper's AIFI). Convolutions then carry that down to the finest level, and the
detail back up (its CCFF).
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.encoders.fusion_blocks import CrossStage, LayerAggregation, conv_silu
from detr.models.grid import Grid, to_tokens
from detr.ops.layers import Attention, TransformerLayer, conv_norm, linear


class AttentionLayer(TransformerLayer):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        self.feedforward = nn.Sequential(linear(width, hidden), nn.GELU(), linear(hidden, width))
        self.feedforward_norm = nn.LayerNorm(width)

    def compute(self, x: Tensor, positions: Tensor) -> Tensor:
        placed = x + positions
        x = self.attention_norm(x + self.attention(placed, placed, x))
        return self.feedforward_norm(x + self.feedforward(x))


class HybridEncoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        own, width, steps = config.hybrid_encoder, config.encoder_width, range(config.levels - 1)
        self.width, light = width, own.block == "elan"  # D-FINE also saves on what lies between its blocks
        self.layers = nn.ModuleList(
            AttentionLayer(width, config.heads, own.feedforward or config.feedforward)
            for _ in range(config.encoder_layers)
        )
        block = LayerAggregation if light else CrossStage
        self.laterals = nn.ModuleList((conv_norm if light else conv_silu)(width, width, 1) for _ in steps)
        self.top_down = nn.ModuleList(block(2 * width, width, own.branch_width, own.depth) for _ in steps)
        self.halvings = nn.ModuleList(
            _separable_halving(width) if light else conv_silu(width, width, 3, stride=2) for _ in steps
        )
        self.bottom_up = nn.ModuleList(block(2 * width, width, own.branch_width, own.depth) for _ in steps)
        self.projections = nn.ModuleList(
            nn.Identity() if light and width == config.width else conv_norm(width, config.width, 1)
            for _ in range(config.levels)
        )

    def forward(self, levels: Sequence[Tensor], grid: Grid) -> Tensor:
        x, laterals = self._attend(levels[-1]), []
        for lateral, block, finer in zip(self.laterals, self.top_down, levels[-2::-1], strict=True):
            laterals.append(lateral(x))
            x = block(torch.cat([F.interpolate(laterals[-1], finer.shape[-2:], mode="nearest"), finer], 1))
        outputs = [x]
        for halving, block in zip(self.halvings, self.bottom_up, strict=True):
            outputs.append(block(torch.cat([halving(outputs[-1]), laterals.pop()], 1)))
        return to_tokens([project(x) for project, x in zip(self.projections, outputs, strict=True)])

    def _attend(self, level: Tensor) -> Tensor:
        x, positions = to_tokens([level]), self._positions(level)
        for layer in self.layers:
            x = layer(x, positions)
        return x.unflatten(1, level.shape[-2:]).permute(0, 3, 1, 2)

    def _positions(self, level: Tensor) -> Tensor:
        """(h·w, width): the sines and the cosines of each cell's row, and then of its column."""
        count, device = self.width // 4, level.device
        frequencies = 10000 ** (-torch.arange(count, device=device) / count)
        rows, columns = torch.meshgrid(
            [torch.arange(n, device=device) for n in level.shape[-2:]], indexing="ij"
        )
        y, x = (cells.flatten()[:, None] * frequencies for cells in (rows, columns))
        return torch.cat([y.sin(), y.cos(), x.sin(), x.cos()], 1)


def _separable_halving(width: int) -> nn.Module:
    return nn.Sequential(conv_norm(width, width, 1), conv_norm(width, width, 3, stride=2, groups=width))
