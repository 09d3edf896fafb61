"""The terms of the loss. Each maps matched outputs to one weighted value for each layer, or to None where
it does not apply.

A term's name in `TERMS` is its name everywhere: `giou` is logged, plotted and saved as `loss_giou`.
"""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from detr.config import LossConfig
from detr.losses.classification import CLASS_LOSSES
from detr.losses.edges import distillation_loss, distribution_loss, fine_grained_loss
from detr.losses.matched import Matched

LOSS_PREFIX = "loss_"  # of each term's name among a step's figures


def class_loss(matched: Matched, config: LossConfig) -> Tensor | None:
    if not matched.outputs.has_classes:
        return None
    return config.class_weight * CLASS_LOSSES[config.classification].loss(matched, config)


def l1_loss(matched: Matched, config: LossConfig) -> Tensor:
    matched = matched.for_boxes
    return config.l1_weight * matched.mean_by_layer((matched.boxes - matched.targets.boxes).abs().sum(-1))


def giou_loss(matched: Matched, config: LossConfig) -> Tensor:
    _, giou = matched.for_boxes.iou_and_giou
    return config.giou_weight * matched.for_boxes.mean_by_layer(1 - giou)


def mask_loss(matched: Matched, config: LossConfig) -> Tensor | None:
    return (
        None
        if matched.masks is None
        else _of_last_layer(config.mask_weight * matched.masks.cross_entropy(), matched)
    )


def dice_loss(matched: Matched, config: LossConfig) -> Tensor | None:
    return (
        None if matched.masks is None else _of_last_layer(config.dice_weight * matched.masks.dice(), matched)
    )


def _of_last_layer(total: Tensor, matched: Matched) -> Tensor:
    """The one layer counts in full, however the layers share the other terms."""
    return F.pad(
        total[None] / (matched.normaliser * matched.outputs.weight), (len(matched.outputs.logits) - 1, 0)
    )


TERMS: dict[str, Callable[[Matched, LossConfig], Tensor | None]] = {
    "class": class_loss,
    "l1": l1_loss,
    "giou": giou_loss,
    "distribution": distribution_loss,
    "fgl": fine_grained_loss,
    "ddf": distillation_loss,
    "mask": mask_loss,
    "dice": dice_loss,
}
