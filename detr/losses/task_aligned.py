"""Task-aligned assignment (TOOD, arXiv 2108.07755): each box goes to the tokens inside it that predict it best."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detr.losses.matched import Matches
from detr.ops.boxes import pairwise_iou, to_corners
from detr.structures.batch import Targets
from detr.structures.predictions import Outputs, TaskAlignedMatching

TOKENS_A_BOX = 10
_SCORE_POWER, _IOU_POWER = 0.5, 6
_LEAST_REACH = 0.75  # cells of the finest level, so that a box between the tokens' centres still has some
_PAIRS_AT_ONCE = 4_000_000  # bounds the memory on a crowded image


@torch.no_grad()
def task_aligned_matches(
    outputs: Outputs, tokens: TaskAlignedMatching, targets: Sequence[Targets]
) -> Matches:
    """For outputs of one layer. No token is used twice, and every box keeps at most `TOKENS_A_BOX`.

    A match's quality is its alignment, scaled so that each box's best token has the box's best IoU.
    """
    images, first_box = [], 0
    for image, own in enumerate(targets):
        scores, corners = outputs.logits[0, image].sigmoid(), to_corners(outputs.boxes[0, image])
        step = max(1, _PAIRS_AT_ONCE // len(scores))
        parts = [
            _best_tokens(own[start : start + step], scores, corners, tokens, image)
            for start in range(0, max(1, len(own)), step)
        ]
        chosen, alignment, iou = (torch.cat(each) for each in zip(*parts, strict=True))  # (boxes, k)

        # A token that several boxes chose goes to the one that it overlaps most, and on a tie to the first.
        boxes = torch.arange(len(own), device=iou.device)[:, None].expand_as(chosen)
        claim = torch.where(alignment >= 0, iou, -1.0)
        strongest = claim.new_full([len(scores)], -1).scatter_reduce(
            0, chosen.flatten(), claim.flatten(), "amax"
        )
        rivals = torch.where((claim >= 0) & (claim == strongest[chosen]), boxes, len(own))
        winner = chosen.new_full([len(scores)], len(own)).scatter_reduce(
            0, chosen.flatten(), rivals.flatten(), "amin"
        )
        kept = winner[chosen] == boxes

        alignment, iou = alignment * kept, iou * kept
        quality = alignment / (alignment.amax(1, keepdim=True) + 1e-30) * iou.amax(1, keepdim=True)
        queries = chosen[kept]
        images.append(
            Matches(
                layers=torch.zeros_like(queries),
                images=torch.full_like(queries, image),
                queries=queries,
                targets=first_box + boxes[kept],
                quality=quality[kept],
            )
        )
        first_box += len(own)
    return Matches.join(images)


def _best_tokens(
    targets: Targets, scores: Tensor, corners: Tensor, tokens: TaskAlignedMatching, image: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens (boxes, k), their alignment and their IoU. The alignment is -1 where a box has too few."""
    centres, boxes = tokens.centres[image], targets.boxes
    reach = torch.maximum(boxes[:, 2:] / 2, _LEAST_REACH * tokens.sizes[image, 0])
    inside = ~tokens.padding[image] & ((centres[:, 0] - boxes[:, :1]).abs() < reach[:, :1])
    inside &= (centres[:, 1] - boxes[:, 1:2]).abs() < reach[:, 1:]
    iou = pairwise_iou(to_corners(boxes), corners)
    alignment = scores.T[targets.labels] ** _SCORE_POWER * iou**_IOU_POWER
    alignment, chosen = torch.where(inside, alignment, -1.0).topk(min(TOKENS_A_BOX, len(centres)), 1)
    return chosen, alignment, iou.gather(1, chosen)
