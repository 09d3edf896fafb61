"""The L1 distance and GIoU, as losses and as matching costs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from detr.config import LossConfig
from detr.ops.boxes import iou_and_giou, to_corners
from detr.structures.batch import Targets, image_of_each_box
from detr.structures.matched import Matched
from detr.structures.predictions import Outputs
from detr.tasks.boxes.edges import distillation_loss, distribution_loss, fine_grained_loss

_PAIRS_AT_ONCE = 1_000_000  # bounds the memory of the costs on a crowded image


def l1_loss(matched: Matched, config: LossConfig) -> Tensor:
    matched = matched.for_boxes
    return config.l1_weight * matched.mean_by_layer((matched.boxes - matched.targets.boxes).abs().sum(-1))


def giou_loss(matched: Matched, config: LossConfig) -> Tensor:
    _, giou = matched.for_boxes.iou_and_giou
    return config.giou_weight * matched.for_boxes.mean_by_layer(1 - giou)


# Each gives one weighted value for each layer, or None where it does not apply.
TERMS: dict[str, Callable[[Matched, LossConfig], Tensor | None]] = {
    "l1": l1_loss,
    "giou": giou_loss,
    "distribution": distribution_loss,
    "fgl": fine_grained_loss,
    "ddf": distillation_loss,
}


def box_costs(sets: Sequence[Outputs], targets: Sequence[Targets], config: LossConfig) -> list[Tensor]:
    """All sets at once, since a GPU is quicker at one large operation than at several small ones."""
    truth, images = torch.cat([each.boxes for each in targets])[:, None], image_of_each_box(targets)
    each = [outputs.boxes.transpose(0, 1).flatten(1, 2) for outputs in sets]
    predicted = torch.cat(each, 1)  # (B, the queries of all layers and sets, 4)
    step, parts = max(1, _PAIRS_AT_ONCE // predicted.shape[1]), []
    for true, own in zip(truth.split(step), images.split(step), strict=True):
        boxes = predicted[own]
        _, giou = iou_and_giou(to_corners(boxes), to_corners(true))
        parts.append(config.l1_weight * (boxes - true).abs().sum(-1) - config.giou_weight * giou)
    costs = torch.cat(parts).split([x.shape[1] for x in each], 1)
    return [cost.unflatten(1, (len(outputs.boxes), -1)) for cost, outputs in zip(costs, sets, strict=True)]
