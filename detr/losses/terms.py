"""The terms of the loss. Each maps matched outputs to one weighted value for each layer, or to None where
it does not apply.

A term's name in `TERMS` is its name everywhere: `giou` is logged, plotted and saved as `loss_giou`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from detr.config import LossConfig
from detr.losses.classification import CLASS_LOSSES
from detr.losses.matched import Matched
from detr.ops.boxes import to_corners


def class_loss(matched: Matched, config: LossConfig) -> Tensor | None:
    if not matched.outputs.has_classes:
        return None
    return config.class_weight * CLASS_LOSSES[config.classification].loss(matched, config)


def l1_loss(matched: Matched, config: LossConfig) -> Tensor:
    return config.l1_weight * matched.mean_by_layer((matched.boxes - matched.targets.boxes).abs().sum(-1))


def giou_loss(matched: Matched, config: LossConfig) -> Tensor:
    _, giou = matched.iou_and_giou
    return config.giou_weight * matched.mean_by_layer(1 - giou)


def distribution_loss(matched: Matched, config: LossConfig) -> Tensor | None:
    """The distribution focal loss (arXiv 2006.04388): cross-entropy with the two bins around each true edge."""
    if (edges := matched.outputs.edges) is None:
        return None
    index, bins, corners = matched.matches.index, edges.bins, to_corners(matched.targets.boxes)
    origins, units = edges.origins[index[1:]], edges.units[index[1:]]
    distances = torch.cat(
        [(origins - corners[:, :2]) / units, (corners[:, 2:] - origins) / units], 1
    )  # (pairs, 4)
    upper = torch.searchsorted(bins, distances).clamp(1, len(bins) - 1)
    share = ((distances - bins[upper - 1]) / (bins[upper] - bins[upper - 1])).clamp(0, 1)
    both = edges.logits[index].log_softmax(-1).gather(-1, torch.stack([upper - 1, upper], -1))
    entropy = -torch.lerp(both[..., 0], both[..., 1], share).mean(1)
    return config.distribution_weight * matched.mean_by_layer(entropy)


TERMS: dict[str, Callable[[Matched, LossConfig], Tensor | None]] = {
    "class": class_loss,
    "l1": l1_loss,
    "giou": giou_loss,
    "distribution": distribution_loss,
}
