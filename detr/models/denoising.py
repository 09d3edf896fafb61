"""Denoising: noisy copies of the true boxes stand before the queries, and the decoder learns to restore them."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import DenoisingConfig
from detr.models.queries import Queries
from detr.ops.boxes import logit, to_centres, to_corners
from detr.runtime.devices import send
from detr.structures.batch import Targets
from detr.structures.predictions import DenoisingMatching
from detr.structures.roles import Role


class Denoising(nn.Module):
    """A contrastive group (DINO) has M positive queries, then M negative. A simple one (DN-DETR) has M positive.

    M is the most boxes on one image of the batch. An image with fewer has blank queries, which are background.
    All four numbers of their boxes are `blank`.
    """

    roles: ClassVar = {"labels": Role.CLASS_ROWS}

    def __init__(self, config: DenoisingConfig, width: int, classes: int, blank: float = 0.5) -> None:
        super().__init__()
        self.config, self.blank = config, blank
        self.contrastive = config.kind == "contrastive"
        self.labels = nn.Embedding(classes, width if self.contrastive else width - 1)

    def forward(self, targets: list[Targets]) -> tuple[Queries, DenoisingMatching]:
        device = self.labels.weight.device
        counts = [len(each) for each in targets]
        chosen = [self._choose(rows) for rows in torch.arange(sum(counts)).split(counts)]
        most = max(map(len, chosen))
        groups = max(1, self.config.queries // max(1, most)) if self.contrastive else self.config.groups
        halves = 2 if self.contrastive else 1

        labels = torch.zeros(len(targets), groups, halves, most, dtype=torch.int64, device=device)
        boxes = torch.full((*labels.shape, 4), 0.5, device=device)
        filled = torch.zeros((*labels.shape, 1), dtype=torch.bool, device=device)
        # For each chosen box: its image, its place in a group, and its row among the batch's boxes.
        images = torch.repeat_interleave(torch.tensor([len(own) for own in chosen]))
        slots = torch.cat([torch.arange(len(own)) for own in chosen])
        images, slots, rows = send(torch.stack([images, slots, torch.cat(chosen)]), device)
        labels[images, :, :, slots] = torch.cat([each.labels for each in targets])[rows, None, None]
        boxes[images, :, :, slots] = torch.cat([each.boxes for each in targets])[rows, None, None]
        filled[images, :, :, slots] = filled.new_ones(())

        redrawn = torch.rand(labels.shape, device=device) < self.config.label_noise
        content = self.labels(
            torch.where(redrawn, torch.randint_like(labels, self.labels.num_embeddings), labels)
        )
        if not self.contrastive:
            content = F.pad(content, (0, 1), value=1)
        noisy = self._move_corners(boxes) if self.contrastive else self._move_and_scale(boxes)
        references = torch.where(filled, logit(noisy).sigmoid(), self.blank)

        starts = torch.arange(groups, device=device)[:, None] * halves * most
        matching = DenoisingMatching(
            groups=groups,
            images=images.repeat(groups),
            queries=(starts + slots).flatten(),
            targets=rows.repeat(groups),
            coverage=sum(map(len, chosen)) / sum(counts) if most else 1.0,
        )
        return Queries((content * filled).flatten(1, 3), references.flatten(1, 3)), matching

    def _choose(self, rows: Tensor) -> Tensor:
        """Attention's memory grows with the square of the queries, so a crowded image gives a sample of its boxes."""
        most = self.config.max_boxes
        return rows if len(rows) <= most else rows[torch.randperm(len(rows))[:most]]

    def _move_corners(self, boxes: Tensor) -> Tensor:
        """Each corner coordinate moves by up to half a side, or for a negative by a half to a whole side."""
        distance = torch.rand_like(boxes)
        distance[:, :, 1] += 1
        sign = torch.randint_like(boxes, 2) * 2 - 1
        half_sides = torch.cat([boxes[..., 2:], boxes[..., 2:]], -1) / 2
        return to_centres(
            (to_corners(boxes) + sign * distance * half_sides * self.config.box_noise).clamp(0, 1)
        )

    def _move_and_scale(self, boxes: Tensor) -> Tensor:
        reach = torch.cat([boxes[..., 2:] / 2, boxes[..., 2:]], -1) * self.config.box_noise
        return (boxes + (2 * torch.rand_like(boxes) - 1) * reach).clamp(0, 1)


def denoising_attn_mask(noisy: int, groups: int, queries: int, device: torch.device) -> Tensor:
    """(N, N) bool, true where i may not attend to j: a noisy query is seen by its own group alone."""
    group = torch.arange(noisy, device=device) // max(1, noisy // groups)
    group = F.pad(group, (0, queries), value=-1)
    return (group[:, None] != group) & (group >= 0)
