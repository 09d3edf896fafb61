"""Task-aligned assignment (TOOD, arXiv 2108.07755): each box goes to the tokens inside it that predict it best."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detr.ops.boxes import pairwise_iou, to_corners
from detr.structures.batch import Targets, image_of_each_box
from detr.structures.matched import Matches
from detr.structures.predictions import Outputs, TaskAlignedMatching

TOKENS_A_BOX = 10
_SCORE_POWER, _IOU_POWER = 0.5, 6
_LEAST_REACH = 0.75  # cells of the finest level, so that a box between the tokens' centres still has some
_PAIRS_AT_ONCE = 2_000_000  # bounds the memory on a crowded image


@torch.no_grad()
def task_aligned_matches(
    outputs: Outputs, tokens: TaskAlignedMatching, targets: Sequence[Targets]
) -> Matches:
    """For outputs of one layer. No token is used twice, and every box keeps at most `TOKENS_A_BOX`.

    A match's quality is its alignment, scaled so that each box's best token has the box's best IoU.
    """
    objects, images = Targets.join(targets), image_of_each_box(targets)
    scores, corners = outputs.logits[0].sigmoid(), to_corners(outputs.boxes[0])  # (B, S, ·)
    batch, count = tokens.padding.shape
    step = max(1, _PAIRS_AT_ONCE // count)
    parts = [
        _best_tokens(objects[start : start + step], images[start : start + step], scores, corners, tokens)
        for start in range(0, max(1, len(objects)), step)
    ]
    queries, alignment, iou = (torch.cat(each) for each in zip(*parts, strict=True))  # (boxes, k)

    # A token that several boxes chose goes to the one that it overlaps most, and on a tie to the first.
    chosen, nobody = count * images[:, None] + queries, len(objects)
    boxes = torch.arange(len(objects), device=iou.device)[:, None]
    claim = torch.where(alignment >= 0, iou, -1.0)
    strongest = claim.new_full([batch * count], -1).scatter_reduce(
        0, chosen.flatten(), claim.flatten(), "amax"
    )
    rivals = torch.where((claim >= 0) & (claim == strongest[chosen]), boxes, nobody)
    winner = chosen.new_full([batch * count], nobody).scatter_reduce(
        0, chosen.flatten(), rivals.flatten(), "amin"
    )
    kept = winner[chosen] == boxes

    alignment, iou = alignment * kept, iou * kept
    quality = alignment / (alignment.amax(1, keepdim=True) + 1e-30) * iou.amax(1, keepdim=True)
    rows, ranks = kept.nonzero(as_tuple=True)
    return Matches(
        layers=torch.zeros_like(rows),
        images=images[rows],
        queries=queries[rows, ranks],
        targets=rows,
        quality=quality[rows, ranks],
    )


def _best_tokens(
    objects: Targets, images: Tensor, scores: Tensor, corners: Tensor, tokens: TaskAlignedMatching
) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens (boxes, k), their alignment and their IoU. The alignment is -1 where a box has too few."""
    centres, boxes = tokens.centres[images], objects.boxes
    reach = torch.maximum(boxes[:, 2:] / 2, _LEAST_REACH * tokens.sizes[images, 0])
    inside = ~tokens.padding[images] & ((centres[..., 0] - boxes[:, :1]).abs() < reach[:, :1])
    inside &= (centres[..., 1] - boxes[:, 1:2]).abs() < reach[:, 1:]
    iou = pairwise_iou(to_corners(boxes)[:, None], corners[images])[:, 0]
    alignment = scores[images, :, objects.labels] ** _SCORE_POWER * iou**_IOU_POWER
    alignment, chosen = torch.where(inside, alignment, -1.0).topk(min(TOKENS_A_BOX, iou.shape[1]), 1)
    return chosen, alignment, iou.gather(1, chosen)
