"""Where the decoder's queries start: the values of `model.query_source`.

Each module maps the memory to a list: the main queries and, where there are any, the hybrid ones.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.grid import Grid
from detr.models.proposals import Candidates, ProposalFeatures, ProposalHead, top_indices
from detr.ops.layers import linear, take
from detr.ops.sine import sine
from detr.structures.predictions import Outputs
from detr.structures.roles import Role


@dataclass
class Queries:
    content: Tensor  # (B, Q, C)
    references: Tensor  # (B, Q, 4) float32
    proposals: Outputs | None = None  # what the first stage's loss is taken over
    positions: Tensor | None = None  # (B, Q, C), where they are the same in every layer
    logits: Tensor | None = None  # (B, Q, classes), where the decoder goes on from the proposals' own
    groups: int = 1  # Q is this many sets, one after another, which know nothing of each other


class ProposedQueries(nn.Module):
    """The best proposals are the references. The content is learned (DINO), or the proposals' own (DAB)."""

    roles: ClassVar = {"contents": Role.QUERY_ROWS}

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.counts = [config.queries, config.hybrid_queries] if config.hybrid_queries else [config.queries]
        self.features = ProposalFeatures(config.width)
        self.heads = nn.ModuleList(ProposalHead(config.width, classes) for _ in self.counts)
        learned = self.counts if config.query_source == "mixed" else []
        self.contents = nn.ParameterList(torch.randn(count, config.width) for count in learned)

    def forward(self, memory: Tensor, grid: Grid) -> list[Queries]:
        candidates = Candidates.of(memory, grid)
        heads = list(self.heads)[: None if self.training else 1]
        # Only the chosen tokens get a gradient: rank all without one, then compute the chosen again.
        with torch.no_grad():
            features = self.features(candidates)
            scores = [head.get_submodule("class_head")(features).amax(-1) for head in heads]
        # Torch 2.9 and 2.10 would reuse the weights that autocast has just cast, which have no gradient.
        torch.clear_autocast_cache()
        branches = []
        for branch, head in enumerate(heads):
            chosen = candidates.best(scores[branch], self.counts[branch])
            features = self.features(chosen)
            proposals = head(features, chosen)
            if self.contents:
                content = self.contents[branch][: features.shape[1]].expand(features.shape)
            else:
                content = features.detach()
            branches.append(Queries(content, proposals.boxes[0].detach(), proposals))
        return branches


class BoxQueries(nn.Module):
    """Deformable DETR: class 0 ranks the proposals, and their boxes alone make content and position."""

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.count, self.width = config.queries, config.width
        self.features = ProposalFeatures(config.width)
        self.heads = nn.ModuleList([ProposalHead(config.width, classes, class_agnostic=True)])
        self.content, self.position = (
            nn.Sequential(linear(2 * config.width, config.width), nn.LayerNorm(config.width))
            for _ in range(2)
        )

    def forward(self, memory: Tensor, grid: Grid) -> list[Queries]:
        candidates = Candidates.of(memory, grid)
        proposals = self.heads[0](self.features(candidates), candidates)  # of every token
        chosen = top_indices(proposals.logits[0, ..., 0], self.count)
        references = take(proposals.boxes[0].detach(), chosen)
        embedded = sine(references, self.width // 2)
        return [Queries(self.content(embedded), references, proposals, self.position(embedded))]


class AnchorQueries(nn.Module):
    """DN-DETR: no proposals. The content's last channel tells these queries (0) from noisy ones (1)."""

    roles: ClassVar = {"contents": Role.QUERY_ROWS, "anchors": Role.QUERY_ROWS}

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.contents = nn.ParameterList([torch.randn(config.queries, config.width - 1)])
        self.anchors = nn.Parameter(torch.randn(config.queries, 4))

    def forward(self, memory: Tensor, grid: Grid) -> list[Queries]:
        content, references = F.pad(self.contents[0], (0, 1)), self.anchors.float().sigmoid()
        return [Queries(content.expand(memory.shape[0], -1, -1), references.expand(memory.shape[0], -1, -1))]
