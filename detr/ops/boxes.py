"""Box arithmetic. Every function broadcasts over all but the last axis."""

import torch
from torch import Tensor


def to_corners(boxes: Tensor) -> Tensor:
    """cx, cy, w, h to x0, y0, x1, y1."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([centre - half, centre + half], -1)


def to_centres(corners: Tensor) -> Tensor:
    """x0, y0, x1, y1 to cx, cy, w, h."""
    low, high = corners[..., :2], corners[..., 2:]
    return torch.cat([(low + high) / 2, high - low], -1)


def logit(x: Tensor, eps: float = 1e-3) -> Tensor:
    """The inverse of the sigmoid, kept finite at 0 and 1."""
    x = x.clamp(0, 1)
    return torch.log(x.clamp(min=eps) / (1 - x).clamp(min=eps))


def apply_deltas(boxes: Tensor, deltas: Tensor) -> Tensor:
    """As in R-CNN: the centre moves by a share of the box's sides, and the sides scale by an exponential."""
    centre, sides = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centre + deltas[..., :2] * sides, sides * deltas[..., 2:].exp()], -1)


def iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of corner boxes."""
    overlap = _area(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))
    hull = _area(torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:]))
    union = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - overlap
    iou = overlap / union.clamp(min=1e-12)
    return iou, iou - (hull - union) / hull.clamp(min=1e-12)


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = (high - low).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """Corners (..., I, 4) and (..., J, 4) give (..., I, J). Axis by axis, which is several times as fast."""
    ax0, ay0, ax1, ay1 = a[..., :, None, :].unbind(-1)
    bx0, by0, bx1, by1 = (side.contiguous() for side in b[..., None, :, :].unbind(-1))
    width = (torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)).relu()
    overlap = width * (torch.minimum(ay1, by1) - torch.maximum(ay0, by0)).relu()
    areas = (ax1 - ax0).relu() * (ay1 - ay0).relu() + (bx1 - bx0).relu() * (by1 - by0).relu()
    return overlap / (areas - overlap).clamp(min=1e-12)
