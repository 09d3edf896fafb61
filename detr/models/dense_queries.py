"""Queries from a first stage that is a detector in its own right.

Every token predicts a class and a box, and several tokens learn each object (task-aligned assignment, as in TOOD,
arXiv 2108.07755). That is far more supervision for each image than one-to-one matching gives. The best proposals
that do not repeat each other become the queries (as in DDQ, arXiv 2303.12776), so the decoder starts from good
boxes, with about one query on each object.
"""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.grid import Grid
from detr.models.proposals import top_indices
from detr.models.queries import Queries
from detr.ops.boxes import to_centres
from detr.ops.duplicates import overlap_with_earlier
from detr.ops.layers import MLP, class_head, linear, take
from detr.ops.sine import sine
from detr.structures.predictions import EdgeDistributions, Outputs, TaskAlignedMatching
from detr.structures.roles import Role

_BINS, _FARTHEST = 12, 16  # an edge lies up to this many cells from its token
# About ten tokens score high on each object, so the distinct proposals are sought among many more than are kept.
# The search costs the square of their number.
_CANDIDATES_A_QUERY, _MOST_SPARE_CANDIDATES = 8, 1000
_TOKENS_A_QUERY = 20  # in training, at the least
_DUPLICATE_IOU = 0.65
_DUPLICATE_PENALTY = 200  # logits for each unit of IoU beyond that
_SCORE_FEATURES, _SCORE_SCALE = 16, 20.0
_NEVER = -1e4  # the logit of a token on the padding


class DenseQueries(nn.Module):
    roles: ClassVar = {"class_head": Role.CLASS_ROWS}
    bins: Tensor

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.count = config.queries
        self.kernels: str = config.kernels
        self.class_head = class_head(config.width, classes)
        self.edge_head = MLP(config.width, config.width, 4 * _BINS)
        self.score_embedding = linear(_SCORE_FEATURES, config.width)
        # Spaced evenly in the logarithm, so that small and large boxes get the same relative precision. The first
        # is negative, for a token just outside a box that is smaller than a cell.
        bins = torch.linspace(0, math.log(_FARTHEST + 1), _BINS).exp() - 1.25
        self.register_buffer("bins", bins, persistent=False)
        with torch.no_grad():  # every box starts about four cells wide
            self.edge_head.get_parameter("layers.1.weight").zero_()
            self.edge_head.get_parameter("layers.1.bias").copy_(-0.3 * torch.arange(_BINS).repeat(4))

    def forward(self, memory: Tensor, grid: Grid) -> list[Queries]:
        logits = self.class_head(memory).float().masked_fill(grid.padding[..., None], _NEVER)
        # A small crop holds few objects, and its spare queries would only cost time.
        count = min(self.count, max(1, memory.shape[1] // _TOKENS_A_QUERY)) if self.training else self.count
        searched = min(_CANDIDATES_A_QUERY * count, count + _MOST_SPARE_CANDIDATES)
        candidates = top_indices(logits.detach().amax(-1), searched)
        cells, proposals = grid.token_sizes(), None
        if self.training:  # the loss needs every token's box, and the decoder only the candidates'
            corners, edges = self._boxes(memory, grid.centres, cells)
            matching = TaskAlignedMatching(grid.centres, cells, grid.padding)
            proposals = Outputs(logits[None], to_centres(corners)[None], matching, edges)
            corners = take(corners.detach(), candidates)
        else:
            corners, _ = self._boxes(*(take(x, candidates) for x in (memory, grid.centres, cells)))

        logits = take(logits.detach(), candidates)
        # Unlike NMS this has a fixed shape and no jump, so it exports as plain arithmetic and bears rounding.
        penalties = _DUPLICATE_PENALTY * (overlap_with_earlier(corners, self.kernels) - _DUPLICATE_IOU).relu()
        chosen = top_indices(logits.amax(-1) - penalties, count)
        logits, corners, content = (take(x, chosen) for x in (logits, corners, take(memory, candidates)))
        # The decoder must know which of two neighbours scored higher, to keep that one.
        scores = sine(logits.amax(-1, keepdim=True).sigmoid(), _SCORE_FEATURES, _SCORE_SCALE)
        return [
            Queries(content + self.score_embedding(scores), to_centres(corners), proposals, logits=logits)
        ]

    def _boxes(self, memory: Tensor, centres: Tensor, cells: Tensor) -> tuple[Tensor, EdgeDistributions]:
        """Corners (B, N, 4), and the distributions whose means they are."""
        logits = self.edge_head(memory).float().unflatten(-1, (4, _BINS))
        edges = EdgeDistributions(logits=logits[None], bins=self.bins, origins=centres, units=cells)
        return edges.corners()[0], edges
