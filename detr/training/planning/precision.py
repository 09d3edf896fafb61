"""The precision of a run, which `accelerate launch` may have chosen."""

import os

import torch

from detr.runtime.precision import available_precision


def launchers_precision() -> str:
    """What `accelerate launch --mixed_precision` was given."""
    return os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()


def training_precision(asked: str, device: torch.device) -> str:
    """What the device gives for `train.precision`. Afterwards `auto` only means float32 with TF32."""
    if asked == "auto" and launchers_precision() != "no":
        asked = launchers_precision()
    return available_precision(asked, device, "train")
