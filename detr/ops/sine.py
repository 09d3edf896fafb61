"""The sine embedding that positions, boxes and relations share."""

import math

import torch
from torch import Tensor


def sine(values: Tensor, features: int, scale: float = 2 * math.pi) -> Tensor:
    """(..., K) to (..., K·features): for each value, pairs of sin and cos at falling frequencies."""
    exponents = torch.arange(0, features, 2, dtype=values.dtype, device=values.device) / features
    angles = values[..., None] * scale / 10000**exponents
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)
