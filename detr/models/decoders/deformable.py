"""The decoder: it refines each query's box layer by layer, under the position-relation bias."""

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.decoders.layer import (
    DecoderLayer,
    LayerStack,
    Relation,
    additive_mask,
    attention_bias,
    box_sines,
)
from detr.models.grid import Grid
from detr.models.queries import Queries
from detr.ops.boxes import logit
from detr.ops.layers import MLP, box_head, class_head
from detr.structures.predictions import Outputs


class Decoder(LayerStack):
    eps = 1e-3  # how close to 0 and 1 a box may come before its logit is taken
    blank_box = 0.5  # see `Denoising`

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

    def forward(
        self,
        queries: Queries,
        values: list[Tensor],
        grid: Grid,
        attn_mask: Tensor | None = None,
        hybrid: int = 0,
    ) -> Outputs:
        """The last `hybrid` queries attend only to each other, with no relation bias.

        `attn_mask` covers the rest, and is true where a query may not attend to another.
        """
        q, references = queries.content, queries.references
        mask, logits, boxes = additive_mask(attn_mask), [], [references]
        for k, layer in enumerate(self.layers):
            positions = queries.positions
            if self.position:
                positions = self.position(self._box_features(references.detach(), grid, q.shape[-1]))
            if k and self.query_scale:
                positions = positions * self.query_scale(q)
            related = [each[:, :-hybrid] for each in boxes[-2:]] if hybrid else boxes
            bias = attention_bias(self.relation, related, mask)
            q = layer(q, positions, references.detach(), bias, values[k], grid, hybrid)

            features = self.norm(q) if self.norm else q
            logits.append(self.class_heads[k](features).float())
            boxes.append(self._refine(k, features, references))
            if self.look_forward_twice and k + 1 < len(self.layers):
                # Not detached, so the next layer's box loss also trains this layer's head (DINO).
                references = self._refine(k, q, references.detach())
            else:
                references = boxes[-1].detach()
        return Outputs(torch.stack(logits), torch.stack(boxes[1:]), content=features)

    def _box_features(self, references: Tensor, grid: Grid, width: int) -> Tensor:
        return box_sines(references, grid, width)

    def _refine(self, k: int, features: Tensor, references: Tensor) -> Tensor:
        return (self.box_heads[k](features).float() + logit(references, self.eps)).sigmoid()


class RealtimeDecoder(Decoder):
    """RT-DETR's (arXiv 2304.08069): a query's position is an MLP of its box's four numbers, with no sines."""

    eps = blank_box = 1e-5

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__(config, classes)
        self.position = MLP(4, 2 * config.width, config.width)
        self.relation = self.relation and Relation(config, neutral=True)

    def _box_features(self, references: Tensor, grid: Grid, width: int) -> Tensor:
        return grid.on_levels(references)[:, :, 0]
