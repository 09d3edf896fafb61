"""The values of `model.loss.classification`. Each is a loss, and the matching cost that goes with it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detr.config import LossConfig
from detr.structures.matched import Matched

_ALPHA, _GAMMA = 0.25, 2  # of the focal loss
_MATCHABILITY_GAMMA = 1.5


def focal_loss(matched: Matched, config: LossConfig) -> Tensor:
    p = matched.outputs.logits.sigmoid()
    weight = _ALPHA * (1 - p[_positives(matched)]) ** _GAMMA
    return _weighted_entropy(
        matched, target=torch.ones_like(weight), weight=weight, negative_weight=(1 - _ALPHA) * p**_GAMMA
    )


def varifocal_loss(matched: Matched, config: LossConfig) -> Tensor:
    """VarifocalNet (arXiv 2008.13367): a positive's target, and its weight, is its IoU."""
    p, iou = matched.outputs.logits.detach().sigmoid(), matched.quality
    return _weighted_entropy(matched, target=iou, weight=iou, negative_weight=(1 - _ALPHA) * p**_GAMMA)


def matchability_loss(matched: Matched, config: LossConfig) -> Tensor:
    """DEIM (arXiv 2412.04234): as varifocal, but a poor match still teaches at full weight."""
    p, iou = matched.outputs.logits.detach().sigmoid(), matched.quality
    return _weighted_entropy(
        matched,
        target=iou**_MATCHABILITY_GAMMA,
        weight=torch.ones_like(iou),
        negative_weight=p**_MATCHABILITY_GAMMA,
    )


def quality_loss(matched: Matched, config: LossConfig) -> Tensor:
    """Plain binary cross-entropy, in which a positive's target is its quality."""
    logits = matched.outputs.logits
    targets = torch.zeros_like(logits).index_put(_positives(matched), matched.quality)
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return entropy.sum((1, 2, 3)) / matched.normaliser


def iou_aware_loss(matched: Matched, config: LossConfig) -> Tensor:
    """Align-DETR's IA-BCE (arXiv 2304.07527): a positive's target blends its IoU with its own score."""
    p = matched.outputs.logits.sigmoid()
    target = (p.detach()[_positives(matched)] ** _ALPHA * matched.quality ** (1 - _ALPHA)).clamp(min=0.01)
    return _weighted_entropy(
        matched, target=target, weight=torch.ones_like(target), negative_weight=p**_GAMMA
    )


def softmax_loss(matched: Matched, config: LossConfig) -> Tensor:
    """DETR's cross-entropy, in which the last class is "no object". It is a weighted mean over all queries."""
    logits, labels = matched.outputs.logits, matched.targets.labels
    no_object = logits.shape[-1] - 1
    targets = labels.new_full(logits.shape[:-1], no_object).index_put(matched.matches.index, labels)
    entropy = -logits.log_softmax(-1).gather(-1, targets[..., None])[..., 0]
    weights = torch.where(targets == no_object, config.no_object_weight, 1.0)

    queries = matched.totals.images * logits.shape[2]
    positives = min(matched.totals.boxes, queries)
    return (entropy * weights).sum((1, 2)) / (positives + config.no_object_weight * (queries - positives))


def _weighted_entropy(matched: Matched, target: Tensor, weight: Tensor, negative_weight: Tensor) -> Tensor:
    """Binary cross-entropy. `target` and `weight` (pairs,) are the positives'; every other target is 0."""
    logits, positives = matched.outputs.logits, _positives(matched)
    targets = torch.zeros_like(logits).index_put(positives, target)
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (negative_weight.index_put(positives, weight) * entropy).sum((1, 2, 3)) / matched.normaliser


def _positives(matched: Matched) -> tuple[Tensor, ...]:
    """Selects each match's logit for its true class."""
    return *matched.matches.index, matched.targets.labels


def focal_cost(logits: Tensor, images: Tensor, labels: Tensor) -> Tensor:
    """The focal loss as a positive, less that as a negative."""
    p = logits[:, images, :, labels].sigmoid()
    as_negative = -(1 - _ALPHA) * p**_GAMMA * torch.log(1 - p + 1e-6)
    as_positive = -_ALPHA * (1 - p) ** _GAMMA * torch.log(p + 1e-6)
    return as_positive - as_negative


def quality_cost(logits: Tensor, images: Tensor, labels: Tensor) -> Tensor:
    """Bounded, so that a confident query on another object cannot outbid the one with the right box."""
    return -logits[:, images, :, labels].sigmoid().sqrt()


def softmax_cost(logits: Tensor, images: Tensor, labels: Tensor) -> Tensor:
    return -logits.softmax(-1)[:, images, :, labels]


@dataclass(frozen=True)
class ClassLoss:
    loss: Callable[[Matched, LossConfig], Tensor]  # gives (L,)
    # Logits (L, B, Q, classes), and the image and the label of each of n boxes, give (n, L, Q).
    cost: Callable[[Tensor, Tensor, Tensor], Tensor]


CLASS_LOSSES = {
    "focal": ClassLoss(focal_loss, focal_cost),
    "varifocal": ClassLoss(varifocal_loss, focal_cost),
    "matchability": ClassLoss(matchability_loss, focal_cost),
    "quality": ClassLoss(quality_loss, quality_cost),
    "iou_aware": ClassLoss(iou_aware_loss, focal_cost),
    "softmax": ClassLoss(softmax_loss, softmax_cost),
}
