"""The first stage: every token proposes a box around its anchor, and the best become queries."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from detr.models.grid import Grid
from detr.ops.layers import box_head, class_head, linear, take
from detr.structures.predictions import HungarianMatching, Outputs
from detr.structures.roles import Role


def top_indices(scores: Tensor, count: int) -> Tensor:
    """(B, count, 1): where `scores` (B, N) are highest, in falling order. A very small image gives fewer."""
    return scores.topk(torch.sym_min(count, scores.shape[1]), 1).indices[..., None]


def anchors_of(grid: Grid) -> tuple[Tensor, Tensor]:
    """Each token's anchor box (B, S, 4), and whether it may propose (B, S, 1): not from the border or the padding."""
    sides = [torch.full_like(cells, 0.05 * 2**level).flatten(1) for level, cells in enumerate(grid.cells)]
    side = torch.cat(sides, 1)[..., None]
    anchors = torch.cat([grid.centres, side, side], -1)
    valid = ((anchors > 0.01) & (anchors < 0.99)).all(-1, keepdim=True) & ~grid.padding[..., None]
    return anchors.masked_fill(~valid, 0.5), valid


@dataclass
class Candidates:
    """Tokens with their anchors."""

    memory: Tensor  # (B, N, C), zero where not valid
    anchors: Tensor  # (B, N, 4) as logits, zero where not valid
    valid: Tensor  # (B, N, 1) bool

    @classmethod
    def of(cls, memory: Tensor, grid: Grid) -> "Candidates":
        anchors, valid = anchors_of(grid)
        return cls(memory.masked_fill(~valid, 0), torch.log(anchors / (1 - anchors)), valid)

    def best(self, scores: Tensor, count: int) -> "Candidates":
        chosen = top_indices(scores, count)
        return Candidates(*(take(x, chosen) for x in (self.memory, self.anchors, self.valid)))


class ProposalFeatures(nn.Module):
    """What the proposal heads of the main and the hybrid branch both read."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, candidates: Candidates) -> Tensor:
        return self.norm(self.projection(candidates.memory))


class ProposalHead(nn.Module):
    def __init__(self, width: int, classes: int, class_agnostic: bool = False) -> None:
        super().__init__()
        self.class_head = class_head(width, classes)
        self.box_head = box_head(width)
        self.matching = HungarianMatching(class_agnostic=class_agnostic)
        self.roles = {"class_head": Role.OBJECTNESS_ROW if class_agnostic else Role.CLASS_ROWS}

    def forward(self, features: Tensor, candidates: Candidates) -> Outputs:
        boxes = (self.box_head(features).float() + candidates.anchors).sigmoid()
        logits = self.class_head(features).float()
        return Outputs(logits[None], boxes.masked_fill(~candidates.valid, 1)[None], self.matching)
