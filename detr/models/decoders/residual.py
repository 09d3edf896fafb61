"""A decoder that corrects its proposals, and at first leaves them as they are."""

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.decoders.layer import DecoderLayer, LayerStack, Relation, attention_bias
from detr.models.grid import Grid
from detr.models.queries import Queries
from detr.ops.boxes import to_centres, to_corners
from detr.ops.layers import MLP, linear
from detr.ops.sine import sine
from detr.structures.predictions import Outputs

_SIZE_FEATURES = 32  # for each side
_EDGE_STEP = 0.1  # of the box's side: what an output of 1 moves an edge by


class ResidualDecoder(LayerStack):
    """Each layer adds to its queries' logits, and moves their edges by a share of their size.

    Nothing in it depends on the input's size: queries know each other's positions only through the relation bias,
    which acts from the first layer on. So it can be trained on small crops, and run on whole images.
    """

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        width, depth = config.width, config.decoder_layers
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(depth))
        self.class_heads = nn.ModuleList(linear(width, classes, gain=0) for _ in range(depth))
        self.box_heads = nn.ModuleList(MLP(width, width, 4) for _ in range(depth))
        for head in self.box_heads:
            nn.init.zeros_(head.get_parameter("layers.1.weight"))
        self.position = linear(2 * _SIZE_FEATURES, width)
        self.relation = Relation(config) if config.relation else None

    def forward(self, queries: Queries, values: list[Tensor], grid: Grid) -> Outputs:
        assert queries.logits is not None
        q, logits, corners = queries.content, [queries.logits], [to_corners(queries.references)]
        references: list[Tensor] = []  # of each layer so far
        for k, layer in enumerate(self.layers):
            boxes = to_centres(corners[-1].detach())
            sides = torch.maximum(boxes[..., 2:], grid.least_sides())
            references.append(torch.cat([boxes[..., :2], sides], -1))
            positions = self.position(sine((sides / grid.finest_cell()).log(), _SIZE_FEATURES, scale=2.0))
            # The first layer relates its references to themselves.
            bias = attention_bias(self.relation, [references[0], *references], None)
            q = layer(q, positions, references[-1], bias, values[k], grid)

            logits.append(logits[-1] + self.class_heads[k](q).float())
            corners.append(
                corners[-1] + _EDGE_STEP * self.box_heads[k](q).float() * torch.cat([sides, sides], -1)
            )
        boxes = to_centres(torch.stack(corners[1:]))
        return Outputs(
            torch.stack(logits[1:]),
            torch.cat([boxes[..., :2], boxes[..., 2:].abs()], -1),
            weight=1 / len(self.layers),
            content=q,
        )
