"""The position relation of Relation-DETR: an attention bias from the geometry of two boxes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from detr.ops.sine import sine

FEATURES = 16  # for each of the four terms
SCALE = 100.0
EPS = 1e-5


def definition(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The specification, and what is exported.

    source: (B, I, 4) cx, cy, w, h of the attending queries; no gradient
    target: (B, J, 4) likewise, of the attended ones
    weight: (heads, 4·FEATURES), and bias: (heads,)
    returns (B, heads, I, J)
    """
    source, target = source[:, :, None], target[:, None]
    sides = source[..., 2:] + EPS
    distance = torch.log((source[..., :2] - target[..., :2]).abs() / sides + 1)
    proportion = torch.log(sides / (target[..., 2:] + EPS))
    features = sine(torch.cat([distance, proportion], -1), FEATURES, SCALE)
    return F.linear(features, weight, bias).relu().permute(0, 3, 1, 2)


def relation_bias(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor, kernels: str = "auto") -> Tensor:
    """`definition` in float32: at this scale, half-precision angles would be noise."""
    with torch.autocast(source.device.type, enabled=False):
        return definition(source.detach().float(), target.detach().float(), weight.float(), bias.float())
