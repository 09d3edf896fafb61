"""RF-DETR's queries. Training has several groups, each with proposals and matches of its own (Group DETR,
arXiv 2207.13085), so every object teaches several queries. Prediction needs only the first."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.grid import Grid
from detr.models.proposals import anchors_of, top_indices
from detr.models.queries import Queries
from detr.ops.boxes import apply_deltas
from detr.ops.layers import box_head, class_head, linear, take
from detr.structures.predictions import HungarianMatching, Outputs
from detr.structures.roles import Role

_NEVER = -1e4  # the score of a token that may not propose


class Group(nn.Module):
    roles: ClassVar = {"class_head": Role.CLASS_ROWS, "content": Role.QUERY_ROWS, "deltas": Role.QUERY_ROWS}

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.count = config.queries
        self.projection = linear(config.width, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.class_head = class_head(config.width, classes)
        self.box_head = box_head(config.width)
        # By rank: the query on the best proposal has the first row of each.
        self.content = nn.Parameter(torch.randn(config.queries, config.width))
        self.deltas = nn.Parameter(torch.zeros(config.queries, 4))

    def forward(self, memory: Tensor, anchors: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        """The queries' content and references, and their proposals' logits and boxes; each (B, Q, ·)."""
        features = self.norm(self.projection(memory))
        logits = self.class_head(features).float()
        chosen = top_indices(logits.detach().amax(-1).masked_fill(~valid[..., 0], _NEVER), self.count)
        features = take(features, chosen)
        boxes = apply_deltas(take(anchors, chosen), self.box_head(features).float())
        content, deltas = (table[: chosen.shape[1]] for table in (self.content, self.deltas))
        return (
            content.expand(features.shape),
            apply_deltas(boxes.detach(), deltas),
            take(logits, chosen),
            boxes,
        )


class GroupQueries(nn.Module):
    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.groups = nn.ModuleList(Group(config, classes) for _ in range(config.query_groups))

    def forward(self, memory: Tensor, grid: Grid) -> list[Queries]:
        anchors, valid = anchors_of(grid)
        memory, groups = memory.masked_fill(~valid, 0), list(self.groups)[: None if self.training else 1]
        parts = zip(*(group(memory, anchors, valid) for group in groups), strict=True)
        content, references, logits, boxes = (torch.cat(part, 1) for part in parts)
        proposals = Outputs(logits[None], boxes[None], HungarianMatching(groups=len(groups)))
        return [Queries(content, references, proposals, groups=len(groups))]
