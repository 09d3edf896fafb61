"""Cross-entropy and dice on the matched queries' masks, at sampled points (as in Mask2Former, arXiv 2112.01527).

Memory grows with the objects, up to a limit, and not with queries times pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detr.config import LossConfig
from detr.structures.batch import Targets
from detr.structures.matched import Matched, Matches
from detr.tasks.masks.heads import MaskFactors

_POINTS_A_SIDE = 16
_REACH = 1.2  # of the true box's sides: a predicted box, to which the mask is cut, may be that much larger
_MOST_PAIRS = 256  # on one image; a random choice stands for the rest


@dataclass(frozen=True)
class SampledMasks:
    logits: Tensor  # (pairs, points)
    truth: Tensor  # (pairs, points) from 0 to 1
    weights: Tensor  # (pairs,) 0 for an object without an outline

    def cross_entropy(self) -> Tensor:
        return (
            F.binary_cross_entropy_with_logits(self.logits, self.truth, reduction="none").mean(1)
            @ self.weights
        )

    def dice(self) -> Tensor:
        found = self.logits.sigmoid()
        return (1 - (2 * (found * self.truth).sum(1) + 1) / ((found + self.truth).sum(1) + 1)) @ self.weights


def mask_losses(matched: Matched, targets: Sequence[Targets], config: LossConfig) -> dict[str, Tensor]:
    """Only the last layer has masks. It counts in full, however the layers share the other terms."""
    outputs, matches, last = matched.outputs, matched.matches, len(matched.outputs.logits) - 1
    masks = sample_masks(outputs.by_task["masks"], matches[matches.layers == last], Targets.join(targets))
    sums = {"mask": config.mask_weight * masks.cross_entropy(), "dice": config.dice_weight * masks.dice()}
    return {
        term: F.pad(total[None] / (matched.normaliser * outputs.weight), (last, 0))
        for term, total in sums.items()
    }


def sample_masks(factors: MaskFactors, matches: Matches, targets: Targets) -> SampledMasks:
    """`matches` are those of the last layer, and `targets` the objects that their indices refer to."""
    parts = []
    for image, (features, embeddings) in enumerate(zip(factors.features, factors.embeddings, strict=True)):
        own = matches[matches.images == image]
        chosen = own[torch.randperm(len(own), device=features.device)[:_MOST_PAIRS]]
        boxes, masks = targets.boxes[chosen.targets, None], targets.by_task["masks"][chosen.targets]
        points = boxes[..., :2] + _REACH * (_jittered_grid(boxes) - 0.5) * boxes[..., 2:]
        if not factors.in_box:
            points = torch.cat([points, _jittered_grid(boxes)], 1)
        points = points.clamp(0, 1)  # (pairs, points, 2), as fractions of the image

        in_box = (points - boxes[..., :2]) / boxes[..., 2:].clamp(min=1e-6)
        # Where the image's border cuts an object, points are clamped onto its box's edge, and are still inside.
        is_inside = (in_box.abs() <= 0.5 + 1e-3).all(-1)
        truth = _sampled(masks[:, None].float(), 2 * in_box[:, None])[:, 0, 0] * is_inside
        seen = _sampled(features[None], (2 * points * factors.unpadded[image] - 1)[None])[0]
        logits = (seen * embeddings[chosen.queries].T[..., None]).sum(0)
        parts.append((logits, truth, masks.flatten(1).any(1) * (len(own) / max(1, len(chosen)))))
    return SampledMasks(*map(torch.cat, zip(*parts, strict=True)))


def _sampled(maps: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)


def _jittered_grid(boxes: Tensor) -> Tensor:
    """(pairs, points, 2) in the unit square: a random point in each cell of a grid."""
    steps = torch.arange(_POINTS_A_SIDE, device=boxes.device)
    cells = torch.cartesian_prod(steps, steps)
    return (cells + torch.rand(len(boxes), *cells.shape, device=boxes.device)) / _POINTS_A_SIDE
