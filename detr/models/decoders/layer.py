"""What all decoders are made of: the layer, its stack, and the position-relation bias of its self-attention."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.deformable_attention import DeformableAttention
from detr.models.grid import Grid
from detr.ops.layers import MLP, Attention, TransformerLayer
from detr.ops.relation_bias import FEATURES, relation_bias
from detr.ops.sine import sine
from detr.structures.roles import Role


class Relation(nn.Module):
    """An attention bias (B, heads, Q, Q) from two successive layers' boxes.

    A `neutral` one can be added to a trained model. It starts equal for all pairs, which a softmax ignores; and
    above zero, where its ReLU still passes a gradient.
    """

    def __init__(self, config: ModelConfig, neutral: bool = False) -> None:
        super().__init__()
        self.kernels: str = config.kernels
        self.projection = nn.Linear(4 * FEATURES, config.heads)
        if neutral:
            nn.init.zeros_(self.projection.weight)
            nn.init.ones_(self.projection.bias)

    def forward(self, earlier: Tensor, later: Tensor) -> Tensor:
        return relation_bias(earlier, later, self.projection.weight, self.projection.bias, self.kernels)


class DecoderLayer(TransformerLayer):
    def __init__(self, config: ModelConfig, projections: bool = True) -> None:
        super().__init__()
        self.self_attention = Attention(config.width, config.heads)
        self.self_attention_norm = nn.LayerNorm(config.width)
        self.cross_attention = DeformableAttention(
            config, heads=config.sampling_heads, points=config.level_points, projections=projections
        )
        self.cross_attention_norm = nn.LayerNorm(config.width)
        self.feedforward = MLP(config.width, config.feedforward, config.width)
        self.feedforward_norm = nn.LayerNorm(config.width)

    def compute(
        self,
        q: Tensor,
        positions: Tensor,
        references: Tensor,
        bias: Tensor | None,
        values: Tensor,
        grid: Grid,
        apart: int = 0,
    ) -> Tensor:
        """Self-attention stays within a set of queries. `q` may hold several equal sets of each image, as
        (B·sets, Q, C), and its last `apart` queries are a further one."""
        placed = q + positions
        q = self.self_attention_norm(q + self.self_attention(placed, placed, q, bias, apart))
        if self.training and len(q) > len(values):
            placed, references = (
                x.reshape(len(values), -1, x.shape[-1]) for x in (q + positions, references)
            )
            sampled = self.cross_attention(placed, references, values, grid).reshape(q.shape)
        else:
            sampled = self.cross_attention(q + positions, references, values, grid)
        q = self._norm_and_feed_forward(self.cross_attention_norm, self._merge(q, sampled))
        return self.feedforward_norm(q)

    def _merge(self, q: Tensor, sampled: Tensor) -> Tensor:
        return q + sampled


class LayerStack(nn.Module):
    """The base of every decoder."""

    # The relation's angles are so large that their sines would be noise in less than float32.
    roles: ClassVar = {"class_heads": Role.CLASS_ROWS, "relation": Role.FLOAT_ONLY}
    layers: nn.ModuleList

    def values(self, memory: Tensor, grid: Grid) -> list[Tensor]:
        """Each layer's projection of the memory."""
        return [layer.cross_attention.values(memory, grid) for layer in self.layers]  # type: ignore


def additive_mask(attn_mask: Tensor | None) -> Tensor | None:
    """From a mask that is true where a query may not attend to another, a bias."""
    return None if attn_mask is None else torch.where(attn_mask, -math.inf, 0.0)


def attention_bias(relation: Relation | None, boxes: list[Tensor], mask: Tensor | None) -> Tensor | None:
    """For the next layer. `boxes` holds the references, and then those of each layer so far."""
    if relation is None or len(boxes) < 2:
        return mask
    bias = relation(boxes[-2], boxes[-1])
    return bias if mask is None else bias.add_(mask)


def box_sines(references: Tensor, grid: Grid, width: int) -> Tensor:
    """(B, Q, 2·width): the sine embedding of y, x, width and height."""
    cx, cy, w, h = grid.on_levels(references)[:, :, 0].unbind(-1)
    return sine(torch.stack([cy, cx, w, h], -1), width // 2)
