"""The decoder: it refines each query's box layer by layer, under the position-relation bias."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.deformable_attention import DeformableAttention
from detr.models.grid import Grid
from detr.models.layers import MLP, Attention, TransformerLayer, box_head, class_head
from detr.models.queries import Queries
from detr.models.roles import Role
from detr.ops.boxes import logit
from detr.ops.relation_bias import FEATURES, relation_bias
from detr.ops.sine import sine
from detr.structures.predictions import Outputs


class Relation(nn.Module):
    """An attention bias (B, heads, Q, Q) from two successive layers' boxes."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.kernels: str = config.kernels
        self.projection = nn.Linear(4 * FEATURES, config.heads)

    def forward(self, earlier: Tensor, later: Tensor) -> Tensor:
        return relation_bias(earlier, later, self.projection.weight, self.projection.bias, self.kernels)


class DecoderLayer(TransformerLayer):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.self_attention = Attention(config.width, config.heads)
        self.self_attention_norm = nn.LayerNorm(config.width)
        self.cross_attention = DeformableAttention(config)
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
    ) -> Tensor:
        placed = q + positions
        q = self.self_attention_norm(q + self.self_attention(placed, placed, q, bias))
        q = self.cross_attention_norm(q + self.cross_attention(q + positions, references, values, grid))
        return self.feedforward_norm(q + self.feedforward(q))


class Decoder(nn.Module):
    # The relation's angles are so large that their sines would be noise in less than float32.
    roles: ClassVar = {"class_heads": Role.CLASS_ROWS, "relation": Role.FLOAT_ONLY}

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        width, depth = config.width, config.decoder_layers
        self.look_forward_twice = config.look_forward_twice
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(depth))
        self.class_heads = nn.ModuleList(class_head(width, classes) for _ in range(depth))
        self.box_heads = nn.ModuleList(box_head(width) for _ in range(depth))
        self.position = MLP(2 * width, width, width) if config.query_source != "boxes" else None
        self.norm = nn.LayerNorm(width) if config.has_decoder_norm else None
        # These two act from the second layer on.
        self.query_scale = MLP(width, width, width) if config.query_scale and depth > 1 else None
        self.relation = Relation(config) if config.relation and depth > 1 else None

    def values(self, memory: Tensor, grid: Grid) -> list[Tensor]:
        """Each layer's projection of the memory, which the main and the hybrid branch share."""
        return [layer.cross_attention.values(memory, grid) for layer in self.layers]  # type: ignore

    def forward(
        self,
        queries: Queries,
        values: list[Tensor],
        grid: Grid,
        attn_mask: Tensor | None = None,
        relate: bool = True,
    ) -> Outputs:
        """`attn_mask` (Q, Q) is true where a query may not attend to another."""
        q, references = queries.content, queries.references
        mask = None if attn_mask is None else torch.where(attn_mask, -math.inf, 0.0)
        logits, boxes = [], [references]
        for k, layer in enumerate(self.layers):
            positions = queries.positions if self.position is None else self._embed(references, grid, q)
            if k and self.query_scale:
                positions = positions * self.query_scale(q)
            bias = mask
            if k and self.relation and relate:
                bias = self.relation(boxes[-2], boxes[-1])
                bias = bias if mask is None else bias + mask
            q = layer(q, positions, references.detach(), bias, values[k], grid)

            features = self.norm(q) if self.norm else q
            logits.append(self.class_heads[k](features).float())
            boxes.append(self._refine(k, features, references))
            if self.look_forward_twice and k + 1 < len(self.layers):
                # Not detached, so the next layer's box loss also trains this layer's head (DINO).
                references = self._refine(k, q, references.detach())
            else:
                references = boxes[-1].detach()
        return Outputs(torch.stack(logits), torch.stack(boxes[1:]))

    def _embed(self, references: Tensor, grid: Grid, q: Tensor) -> Tensor:
        assert self.position is not None
        cx, cy, w, h = grid.on_levels(references.detach())[:, :, 0].unbind(-1)
        return self.position(sine(torch.stack([cy, cx, w, h], -1), q.shape[-1] // 2))

    def _refine(self, k: int, features: Tensor, references: Tensor) -> Tensor:
        return (self.box_heads[k](features).float() + logit(references)).sigmoid()
