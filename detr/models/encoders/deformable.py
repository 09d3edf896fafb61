"""The deformable encoder, with the paper's fusion of all its layers into the memory."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.deformable_attention import DeformableAttention
from detr.models.grid import Grid, cell_positions, to_tokens
from detr.ops.layers import MLP, TransformerLayer, linear
from detr.ops.products import product


class EncoderLayer(TransformerLayer):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention = DeformableAttention(config)
        self.attention_norm = nn.LayerNorm(config.width)
        self.feedforward = MLP(config.width, config.feedforward, config.width)
        self.feedforward_norm = nn.LayerNorm(config.width)

    def compute(self, x: Tensor, positions: Tensor, grid: Grid) -> Tensor:
        attended = self.attention(x + positions, grid.centres, self.attention.values(x, grid), grid)
        return self.feedforward_norm(self._norm_and_feed_forward(self.attention_norm, x + attended))


class MemoryFusion(nn.Module):
    """An MLP and a norm over the encoder's input and every layer's output, joined along the channels."""

    def __init__(self, width: int, stages: int) -> None:
        super().__init__()
        self.mix = linear(stages * width, width)
        self.output = linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        # A sum over slices of the weight is the same product, with no joined copy.
        terms = map(product, stages, self.mix.weight.chunk(len(stages), 1))
        mixed = self.mix.bias + next(terms)
        for term in terms:
            mixed += term
        return self.norm(self.output(mixed.relu_()))


class DeformableEncoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.level_embeddings = nn.Parameter(torch.randn(config.levels, config.width))
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.fusion = MemoryFusion(config.width, config.encoder_layers + 1) if config.memory_fusion else None

    def forward(self, levels: Sequence[Tensor], grid: Grid) -> Tensor:
        """Levels (B, C, h, w) to the memory (B, S, C)."""
        stages = [to_tokens(levels)]
        positions = torch.cat(
            [
                cell_positions(cells, len(embedding), offset=0.5) + embedding
                for cells, embedding in zip(grid.cells, self.level_embeddings, strict=True)
            ],
            1,
        )
        for layer in self.layers:
            stages.append(layer(stages[-1], positions, grid))
        return self.fusion(stages) if self.fusion else stages[-1]
