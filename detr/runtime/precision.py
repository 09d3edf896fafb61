"""The precisions in which a model can compute, for training and prediction alike."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from detr.io.events import log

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


def fast_precision(device: torch.device) -> str | None:
    """The half precision in which the device computes much faster than in float32, if there is one.

    It is timed, since torch also reports as supported what a device only emulates.
    """
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        side, names = 4096, ["bf16"] * has_bf16 + ["fp16"]
    else:  # small matrices, since a CPU that emulates bf16 can be a hundred times slower in it
        side, names = 256, ["bf16"] * (device.type == "cpu")
    least = 1.5 * matrix_rate(device, side)
    return next((name for name in names if matrix_rate(device, side, HALF_TYPES[name]) > least), None)


def matrix_rate(
    device: torch.device, side: int, dtype: torch.dtype = torch.float32, multiply: Callable = torch.mm
) -> float:
    """FLOP/s in multiplying square matrices; in float32, without TF32."""
    matrix, times = torch.ones(side, side, device=device, dtype=dtype), []
    with tensor_cores(device, "fp32"):
        for _ in range(8):
            started = time.perf_counter()
            multiply(matrix, matrix)[0, 0].item()  # which waits for a GPU
            times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)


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
