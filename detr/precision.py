"""The precisions in which a model can compute, for training and prediction alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from detr.console import log

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def available_precision(asked: str, device: torch.device, work: Literal["train", "predict"]) -> str:
    """`asked`; or with a warning `auto`, if it is a half precision that the device lacks."""
    if asked in ("auto", "fp32"):
        return asked
    if device.type == "cuda":
        available = asked == "fp16" or (
            asked == "bf16" and torch.cuda.is_bf16_supported(including_emulation=False)
        )
    else:
        available = asked == "bf16"
    if not available:
        log.warning("This %s cannot %s in %s, so it uses fp32.", device.type.upper(), work, asked)
    return asked if available else "auto"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """What Accelerate puts around a prepared model, for a model that it has not prepared."""
    return torch.autocast(device.type, HALF_TYPES.get(precision), enabled=precision in HALF_TYPES)


def precision_name(precision: str, device: torch.device) -> str:
    """To report: `auto` as what it is on this device. Tensor cores have TF32 from Ampere on."""
    if precision != "auto":
        return precision
    return "tf32" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"


@contextmanager
def tensor_cores(device: torch.device, precision: str) -> Iterator[None]:
    """Within it, CUDA's float32 products and convolutions use TF32, unless the precision is `fp32`."""
    if device.type != "cuda":
        yield
        return
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    # torch has old switches and new ones. The old set both, and raise when read if the two disagree.
    before = [each.fp32_precision == "tf32" for each in (matmul, cudnn.conv)]  # type: ignore[attr-defined]
    matmul.allow_tf32 = cudnn.allow_tf32 = precision != "fp32"
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
