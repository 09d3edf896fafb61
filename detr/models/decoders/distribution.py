"""D-FINE's decoder (arXiv 2410.13842), with fine-grained distribution refinement.

The first layer places an initial box. Each of its edges then has a distribution over offsets, to whose logits every
layer adds.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.decoders.deformable import RealtimeDecoder
from detr.models.decoders.layer import DecoderLayer, LayerStack, Relation, additive_mask, attention_bias
from detr.models.grid import Grid
from detr.models.queries import Queries
from detr.ops.boxes import logit, to_centres
from detr.ops.layers import MLP, box_head, class_head, linear
from detr.structures.predictions import Outputs, RefinedEdges

BINS = 33
_LIKELIEST_BINS, _QUALITY_WIDTH = 4, 64
_POSITION_LIMIT = 10


def weighting_function(scale: float) -> Tensor:
    """(BINS,) the paper's W(n): an edge's offsets, in units of 1/scale of the box's side. They are finest around 0."""
    steps = BINS // 2 - 1
    outward = (scale / 2 + 1) ** (torch.arange(1, steps + 1) / steps) - 1
    outward = torch.cat([outward, torch.tensor([scale])])
    return torch.cat([-outward.flip(0), torch.zeros(1), outward])


class GatedLayer(DecoderLayer):
    """The target gating layer: a query weighs what it has against what it sampled, channel by channel."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, projections=False)
        self.gate = linear(2 * config.width, 2 * config.width, gain=0)

    def _merge(self, q: Tensor, sampled: Tensor) -> Tensor:
        kept, taken = self.gate(torch.cat([q, sampled], -1)).sigmoid().chunk(2, -1)
        return kept * q + taken * sampled


class QualityEstimate(nn.Module):
    """A correction of the class logits from how sharp the four distributions are (GFL v2, arXiv 2011.12885)."""

    def __init__(self) -> None:
        super().__init__()
        self.mlp = MLP(4 * (_LIKELIEST_BINS + 1), _QUALITY_WIDTH, 1)
        nn.init.zeros_(self.mlp.get_parameter("layers.1.weight"))

    def forward(self, probabilities: Tensor) -> Tensor:
        """(B, Q, 4, BINS) to (B, Q, 1)."""
        likeliest = probabilities.topk(_LIKELIEST_BINS).values
        return self.mlp(torch.cat([likeliest, likeliest.mean(-1, keepdim=True)], -1).flatten(2))


class DistributionDecoder(LayerStack):
    eps = blank_box = RealtimeDecoder.eps
    bins: Tensor

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        width, depth, self.scale = config.width, config.decoder_layers, config.distribution_scale
        self.layers = nn.ModuleList(GatedLayer(config) for _ in range(depth))
        self.position = MLP(4, 2 * width, width)
        self.relation = Relation(config, neutral=True) if config.relation and depth > 1 else None
        self.initial_head = box_head(width)
        self.edge_heads = nn.ModuleList(box_head(width, 4 * BINS) for _ in range(depth))
        self.class_heads = nn.ModuleList(class_head(width, classes) for _ in range(depth))
        self.quality_heads = nn.ModuleList(QualityEstimate() for _ in range(depth))
        # Measured from the initial box's centre, and so half a side further out than from its edge.
        self.register_buffer("bins", weighting_function(self.scale) + self.scale / 2, persistent=False)

    def values(self, memory: Tensor, grid: Grid) -> list[Tensor]:
        """No layer projects the memory, so they all read the same."""
        return [self.layers[0].cross_attention.values(memory, grid)] * len(self.layers)  # type: ignore

    def forward(
        self, queries: Queries, values: list[Tensor], grid: Grid, attn_mask: Tensor | None = None
    ) -> Outputs:
        q, mask, references = queries.content, additive_mask(attn_mask), [queries.references]
        logits, boxes, distributions = [], [], []
        for k, layer in enumerate(self.layers):
            positions = self.position(grid.on_levels(references[-1])[:, :, 0])
            positions = positions.clamp(-_POSITION_LIMIT, _POSITION_LIMIT)
            # Two edges can cross, and the relation takes the logarithm of a side.
            bias = attention_bias(self.relation, [each.abs() for each in references[-2:]], mask)
            before, q = q.detach(), layer(q, positions, references[-1], bias, values[k], grid)

            scores = self.class_heads[k](q).float()
            change = self.edge_heads[k](q + before if k else q).float().unflatten(-1, (4, BINS))[None]
            if k == 0:
                placed = (self.initial_head(q).float() + logit(references[0], self.eps)).sigmoid()
                initial, start = Outputs(scores[None], placed[None]), placed.detach()
                edges = RefinedEdges(
                    change, self.bins, origins=start[..., :2], units=start[..., 2:] / self.scale
                )
            else:
                edges = replace(edges, logits=edges.logits + change)
            distributions.append(edges.logits)
            boxes.append(to_centres(edges.corners()[0]))
            logits.append(scores + self.quality_heads[k](edges.probabilities[0]))
            references.append(boxes[-1].detach())
        edges = replace(edges, logits=torch.cat(distributions))
        return Outputs(torch.stack(logits), torch.stack(boxes), edges=edges, initial=initial, content=q)
