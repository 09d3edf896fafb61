"""Which precision a device really gives."""

import os

import torch

from detr.console import log

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def launchers_precision() -> str:
    """What `accelerate launch --mixed_precision` was given."""
    return os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()


def mixed_precision(asked: str, device: torch.device) -> str:
    """Accelerate's name for `train.precision`. What the device would ignore is reported."""
    if asked == "auto":
        asked = launchers_precision()
    if asked in ("fp32", "no"):
        return "no"
    if device.type == "cuda":
        available = asked == "fp16" or (
            asked == "bf16" and torch.cuda.is_bf16_supported(including_emulation=False)
        )
    else:
        available = asked == "bf16"
    if not available:
        log.warning("This %s cannot train in %s, so the run is in fp32.", device.type.upper(), asked)
    return asked if available else "no"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """What Accelerate puts around a prepared model, for a model that it has not prepared."""
    return torch.autocast(device.type, _HALF_TYPES.get(precision), enabled=precision in _HALF_TYPES)
