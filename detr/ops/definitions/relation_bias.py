"""The position relation of Relation-DETR: an attention bias from the geometry of two boxes."""

import torch
from torch import Tensor

from detr.ops.sine import sine

FEATURES = 16  # for each of the four terms
SCALE = 100.0
EPS = 1e-5
# Radians per unit of a term.
FREQUENCIES = tuple(SCALE / 10000 ** (k / FEATURES) for k in range(0, FEATURES, 2))


def definition(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The specification, and what is exported.

    source: (B, I, 4) cx, cy, w, h of the attending queries; no gradient
    target: (B, J, 4) likewise, of the attended ones
    weight: (heads, 4·FEATURES), and bias: (heads,)
    returns (B, heads, I, J)
    """
    # The pairs stay on the last axes throughout, since runtimes are slow on short ones.
    source = source.transpose(1, 2)[..., None]  # (B, 4, I, 1)
    target = target.transpose(1, 2)[:, :, None]  # (B, 4, 1, J)
    sides = source[:, 2:] + EPS
    distance = torch.log((source[:, :2] - target[:, :2]).abs() / sides + 1)
    proportion = torch.log(sides / (target[:, 2:] + EPS))
    terms = torch.cat([distance, proportion], 1).flatten(2)
    # (B, 2·FEATURES, I·J)
    angles = (terms[:, :, None] * terms.new_tensor(FREQUENCIES)[:, None]).flatten(1, 2)
    # In `weight`, each angle's sine is followed by its cosine, as in `sine`.
    summed = weight[:, 0::2] @ angles.sin() + weight[:, 1::2] @ angles.cos() + bias[:, None]
    return summed.relu().unflatten(2, distance.shape[2:])


def size_embedding(boxes: Tensor) -> Tensor:
    """(B, N, 2·FEATURES): the sine embedding of each box's log width and log height.

    A proportion is the difference of two such logs, so the kernels get its features by the angle-difference
    identities, with no sine for each pair. Double precision keeps the large angles' rounding out of it.
    """
    return sine((boxes[..., 2:] + EPS).double().log(), FEATURES, SCALE).float()
