"""RF-DETR's decoder, from LW-DETR (arXiv 2406.03459): all layers look around the same boxes, and share heads."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.decoders.layer import DecoderLayer, LayerStack, Relation, attention_bias, box_sines
from detr.models.grid import Grid
from detr.models.queries import Queries
from detr.ops.boxes import apply_deltas
from detr.ops.layers import MLP, box_head, class_head
from detr.structures.predictions import HungarianMatching, Outputs
from detr.structures.roles import Role


class FixedDecoder(LayerStack):
    roles: ClassVar = {"class_head": Role.CLASS_ROWS, "relation": Role.FLOAT_ONLY}

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.width, depth = config.width, config.decoder_layers
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(depth))
        self.position = MLP(2 * self.width, self.width, self.width)
        self.relation = Relation(config, neutral=True) if config.relation and depth > 1 else None
        self.norm = nn.LayerNorm(self.width)
        self.class_head = class_head(self.width, classes)
        self.box_head = box_head(self.width)

    def forward(self, queries: Queries, values: list[Tensor], grid: Grid) -> Outputs:
        # The references keep their gradient, through which the queries' own corrections learn.
        positions = self.position(box_sines(queries.references, grid, self.width))
        # (B·groups, Q, ·), so that a group attends only to itself.
        q, positions, references = (
            x.unflatten(1, (queries.groups, -1)).flatten(0, 1)
            for x in (queries.content, positions, queries.references)
        )
        logits, boxes = [], [references]
        for k, layer in enumerate(self.layers):
            q = layer(q, positions, references, attention_bias(self.relation, boxes, None), values[k], grid)
            features = self.norm(q)
            logits.append(self.class_head(features).float())
            boxes.append(apply_deltas(references, self.box_head(features).float()))
        all_logits, all_boxes = (
            torch.stack(x).unflatten(1, (-1, queries.groups)).flatten(2, 3) for x in (logits, boxes[1:])
        )
        content = features.unflatten(0, (-1, queries.groups)).flatten(1, 2)
        return Outputs(all_logits, all_boxes, HungarianMatching(groups=queries.groups), content=content)
