"""The original DETR (Carion et al., 2020): dense attention over one map, and a softmax with "no object"."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.backbones import Backbone
from detr.models.detector import Detector
from detr.models.grid import cell_positions, unpadded_cells
from detr.ops.layers import MLP, Attention, TransformerLayer
from detr.structures.batch import Batch
from detr.structures.predictions import Outputs, Predictions
from detr.structures.roles import Role

_MASKED = -1e4  # as good as minus infinity under a softmax, and finite in half precision


class DenseLayer(TransformerLayer):
    """An encoder layer or, with cross-attention, a decoder layer."""

    def __init__(self, config: ModelConfig, cross: bool) -> None:
        super().__init__()
        self.self_attention = Attention(config.width, config.heads)
        self.self_attention_norm = nn.LayerNorm(config.width)
        if cross:
            self.cross_attention = Attention(config.width, config.heads)
            self.cross_attention_norm = nn.LayerNorm(config.width)
        self.feedforward = MLP(config.width, config.feedforward, config.width, dropout=config.dropout)
        self.feedforward_norm = nn.LayerNorm(config.width)
        self.dropout = nn.Dropout(config.dropout)

    def compute(
        self,
        x: Tensor,
        positions: Tensor,
        padding: Tensor,
        keys: Tensor | None = None,
        memory: Tensor | None = None,
    ) -> Tensor:
        """`padding` (B, 1, 1, S) is a bias on the image's tokens, which are `memory` if given, or else `x`."""
        placed = x + positions
        attended = self.self_attention(placed, placed, x, padding if memory is None else None)
        x = self.self_attention_norm(x + self.dropout(attended))
        if memory is not None:
            attended = self.cross_attention(x + positions, keys, memory, padding)
            x = self.cross_attention_norm(x + self.dropout(attended))
        return self.feedforward_norm(x + self.dropout(self.feedforward(x)))


class DenseDetector(Detector):
    pad_multiple = 1
    has_no_object_row = True
    roles: ClassVar = {"class_head": Role.CLASS_ROWS, "queries": Role.QUERY_ROWS}

    def __init__(self, config: ModelConfig, classes: int, backbone: Backbone) -> None:
        super().__init__(config, classes, backbone)
        self.neck = nn.Conv2d(backbone.channels[-1], config.width, 1)
        self.encoder = nn.ModuleList(DenseLayer(config, cross=False) for _ in range(config.encoder_layers))
        self.queries = nn.Parameter(torch.randn(config.queries, config.width))
        self.decoder = nn.ModuleList(DenseLayer(config, cross=True) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(config.width)
        self.class_head = nn.Linear(config.width, classes + 1)
        self.box_head = MLP(config.width, config.width, config.width, 4)

    def forward(self, batch: Batch) -> Predictions:
        level = self.neck(self.backbone(batch.images)[-1])
        cells = unpadded_cells(batch, level.shape[-2:])
        positions = cell_positions(cells, level.shape[1], offset=0)
        padding = ((1 - cells) * _MASKED).flatten(1)[:, None, None]
        memory = level.flatten(2).transpose(1, 2)
        for layer in self.encoder:
            memory = layer(memory, positions, padding)

        keys, queries = memory + positions, self.queries.expand(memory.shape[0], -1, -1)
        states = [torch.zeros_like(queries)]
        for layer in self.decoder:
            states.append(layer(states[-1], queries, padding, keys, memory))
        features = self.norm(torch.stack(states[1:] if self.training else states[-1:]))
        return Predictions(
            Outputs(self.class_head(features).float(), self.box_head(features).float().sigmoid())
        )

    def _best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Under a softmax, every query is one detection, of its likeliest class."""
        scores, labels = logits.softmax(-1)[..., :-1].max(-1)
        scores, queries = scores.topk(torch.sym_min(count, scores.shape[1]))
        return scores, labels.gather(1, queries), queries
