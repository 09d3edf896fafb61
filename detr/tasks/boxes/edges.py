"""The terms of the loss for boxes whose edges are distributions."""

import torch
from torch import Tensor

from detr.config import LossConfig
from detr.ops.boxes import to_corners
from detr.structures.matched import Matched
from detr.structures.predictions import EdgeDistributions, RefinedEdges

_TEMPERATURE = 5


def distribution_loss(matched: Matched, config: LossConfig) -> Tensor | None:
    """The distribution focal loss (GFL, arXiv 2006.04388)."""
    edges = matched.outputs.edges
    if edges is None or isinstance(edges, RefinedEdges):
        return None
    return config.distribution_weight * matched.mean_by_layer(_edge_entropy(matched, edges).mean(1))


def fine_grained_loss(matched: Matched, config: LossConfig) -> Tensor | None:
    """D-FINE's FGL (arXiv 2410.13842): the distribution focal loss, weighted by each box's IoU."""
    edges, matched = matched.outputs.edges, matched.for_boxes
    if not isinstance(edges, RefinedEdges):
        return None
    return config.fgl_weight * matched.mean_by_layer(_edge_entropy(matched, edges).sum(1) * matched.quality)


def distillation_loss(matched: Matched, config: LossConfig) -> Tensor | None:
    """D-FINE's DDF: every layer's distributions learn the last one's.

    A matched query counts by its IoU, and any other by the last layer's score. The two kinds are averaged apart, and
    then weighted by the square roots of their numbers, so that the few matched ones are not drowned.
    """
    edges, share, matched = matched.outputs.edges, matched.matched_share, matched.for_boxes
    if not isinstance(edges, RefinedEdges):
        return None
    logits, index = matched.outputs.logits, matched.matches.index
    students = (edges.logits[:-1] / _TEMPERATURE).log_softmax(-1)
    teacher = (edges.logits[-1].detach() / _TEMPERATURE).log_softmax(-1)
    divergence = (teacher.exp() * (teacher - students)).sum(-1).mean(-1)  # (L - 1, B, Q)

    scores = logits[-1].detach().amax(-1).sigmoid().expand(logits.shape[:-1])
    weighted = _TEMPERATURE**2 * scores.index_put(index, matched.quality)[:-1] * divergence
    positive = torch.zeros_like(scores).index_put(index, scores.new_ones(()))[:-1]
    positives, negatives = (
        (weighted * kind).sum((1, 2)) / kind.sum((1, 2)).clamp(min=1) for kind in (positive, 1 - positive)
    )
    balance = share**0.5 / (share**0.5 + (1 - share) ** 0.5)
    of_the_step = logits.shape[1] / matched.totals.images
    by_layer = config.ddf_weight * of_the_step * torch.lerp(negatives, positives, balance)
    return torch.cat([by_layer, by_layer.new_zeros(1)])


def _edge_entropy(matched: Matched, edges: EdgeDistributions) -> Tensor:
    """(pairs, 4): the cross-entropy with the two bins around each true edge."""
    index, bins, corners = matched.matches.index, edges.bins, to_corners(matched.targets.boxes)
    origins, units = edges.origins[index[1:]], edges.units[index[1:]].clamp(min=1e-16)
    distances = torch.cat([(origins - corners[:, :2]) / units, (corners[:, 2:] - origins) / units], 1)
    upper = torch.searchsorted(bins, distances).clamp(1, len(bins) - 1)
    share = ((distances - bins[upper - 1]) / (bins[upper] - bins[upper - 1])).clamp(0, 1)
    both = edges.logits[index].log_softmax(-1).gather(-1, torch.stack([upper - 1, upper], -1))
    return -torch.lerp(both[..., 0], both[..., 1], share)
