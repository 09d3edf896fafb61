"""The choice between an operator's definition and a kernel."""

import importlib
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from detr.ops.gpu import check

KERNELS = ("auto", "reference")


def use_kernel(operator: str, kernels: str, *tensors: Tensor) -> bool:
    """Whether `operator` runs fused on these tensors."""
    if kernels not in KERNELS:
        raise ValueError(f"kernels must be one of {', '.join(KERNELS)}, not {kernels!r}.")
    if kernels == "reference" or is_exporting():
        return False
    device = tensors[0].device
    if any(tensor.device != device or not tensor.is_floating_point() for tensor in tensors):
        found = ", ".join(f"{tensor.dtype} on {tensor.device}" for tensor in tensors)
        raise TypeError(f"{operator} takes floating-point tensors on one device, not {found}.")
    if any(tensor.numel() == 0 for tensor in tensors):  # nothing to speed up
        return False
    if device.type == "cuda":
        return check.passes(operator, device, tensors[0].dtype)
    return device.type == "cpu"


def is_exporting() -> bool:
    """Whether a graph is being recorded for another runtime, which would not know our kernels."""
    # torch 2.9 also says that it is exporting under torch.compile.
    exporting = torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()
    return exporting or torch.jit.is_tracing() or torch.onnx.is_in_onnx_export()


def run_definition(definition: Callable[..., Tensor], first: Tensor, *rest: Any) -> Tensor:
    """In float32. Like a kernel it keeps only its inputs for backward, since its intermediates are far larger."""
    if is_exporting():
        return definition(first, *rest)
    with nullcontext() if first.is_meta else torch.autocast(first.device.type, enabled=False):
        if torch.is_grad_enabled():
            return checkpoint(definition, first, *rest, use_reentrant=False, preserve_rng_state=False)
        return definition(first, *rest)


def kernel_module(operator: str, device: torch.device) -> ModuleType:
    """Imported on first use, since numba and Triton are slow to load."""
    return importlib.import_module(f"detr.ops.{'cpu' if device.type == 'cpu' else 'gpu'}.{operator}")
