"""The choice between an operator's definition and a kernel."""

import importlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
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


def register(operator: str, arguments: str, learned: Sequence[int], output_shape: Callable) -> None:
    """Its kernels become `torch.ops.detr.OPERATOR`, which is opaque to torch.compile and visible to the profiler.

    `learned` are the places of the arguments whose gradients a kernel's `backward` returns.
    """

    def run(direction: str, *inputs: Any) -> Any:
        kernel = getattr(kernel_module(operator, inputs[0].device), direction)
        return kernel(*(x.contiguous() if isinstance(x, Tensor) else x for x in inputs))

    def fake_gradients(grad: Tensor, *inputs: Any) -> tuple:
        return tuple(inputs[place].new_empty(inputs[place].shape) for place in learned)

    def save(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in inputs))
        ctx.others = {place: x for place, x in enumerate(inputs) if not isinstance(x, Tensor)}

    def gradients(ctx: Any, grad: Tensor) -> tuple:
        inputs = [ctx.others.get(place, x) for place, x in enumerate(ctx.saved_tensors)]
        found = dict(
            zip(learned, getattr(torch.ops.detr, f"{operator}_backward")(grad, *inputs), strict=True)
        )
        return tuple(found.get(place) for place in range(len(inputs)))

    forward, backward = f"detr::{operator}", f"detr::{operator}_backward"
    torch.library.define(forward, f"({arguments}) -> Tensor")
    torch.library.define(backward, f"(Tensor grad, {arguments}) -> ({', '.join('Tensor' for _ in learned)})")
    torch.library.impl(forward, "default", partial(run, "forward"))
    torch.library.impl(backward, "default", partial(run, "backward"))
    torch.library.register_fake(forward, lambda *inputs: inputs[0].new_empty(output_shape(*inputs)))
    torch.library.register_fake(backward, fake_gradients)
    torch.library.register_autograd(forward, gradients, setup_context=save)
