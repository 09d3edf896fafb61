"""The class losses. Each returns (layers,) sums over images, queries and classes."""

import torch
import torch.nn.functional as F
from torch import Tensor

Index = tuple[Tensor, ...]  # layer, image and query of each matched guess

_MATCHABILITY_POWER = 1.5


def sigmoid_loss(kind: str, logits: Tensor, matched: Index, labels: Tensor, iou: Tensor) -> Tensor:
    """Weighted binary cross-entropy. `iou` is each matched guess's, without gradient."""
    p, hit = logits.sigmoid(), (*matched, labels)
    if kind == "focal":
        target, weight, background = torch.ones_like(iou), 0.25 * (1 - p[hit]) ** 2, 0.75 * p**2
    elif kind == "varifocal":
        target, weight, background = iou, iou, 0.75 * p.detach() ** 2
    else:  # matchability-aware (DEIM, arXiv 2412.04234): a poor match still teaches at full weight
        target, weight = iou**_MATCHABILITY_POWER, torch.ones_like(iou)
        background = p.detach() ** _MATCHABILITY_POWER
    targets = torch.zeros_like(logits).index_put(hit, target)
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (background.index_put(hit, weight) * entropy).sum((1, 2, 3))


def softmax_loss(logits: Tensor, matched: Index, labels: Tensor, no_object_weight: float) -> Tensor:
    """Cross-entropy, in which the last class is "no object"."""
    no_object = logits.shape[-1] - 1
    targets = labels.new_full(logits.shape[:-1], no_object).index_put(matched, labels)
    entropy = -logits.log_softmax(-1).gather(-1, targets[..., None])[..., 0]
    return (entropy * torch.where(targets == no_object, no_object_weight, 1.0)).sum((1, 2))
