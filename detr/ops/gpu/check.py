"""A kernel has to match its definition on a device before it is used there.

The kernels are reached through `torch.ops.detr`, where the operator that asks for the check has registered them.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor

from detr.errors import first_line
from detr.io.events import log
from detr.ops.definitions import deformable_attention, relation_bias

_warned: set[torch.device] = set()


@torch.compiler.assume_constant_result
def passes(operator: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the kernel works. Only the first call checks, and only a device's first failure warns."""
    return _verdict(operator, device, dtype)


@cache
def _verdict(operator: str, device: torch.device, dtype: torch.dtype) -> bool:
    check = {"deformable_attention": _check_attention, "relation_bias": _check_relation}[operator]
    # A new thread is outside the caller's inference mode, autocast, checkpointing and compilation.
    with ThreadPoolExecutor(1) as pool:
        error = pool.submit(check, device, dtype).exception()
    if error and device not in _warned:
        _warned.add(device)
        reason = first_line(error)
        log.warning(
            f"A fused kernel fails on {device} ({operator}: {reason}). Plain PyTorch runs instead, "
            "which is slower and needs more memory. The kernels need Triton and a C compiler; "
            "model.kernels=reference goes without them and without this warning."
        )
    return error is None


def _check_attention(device: torch.device, dtype: torch.dtype) -> None:
    random = torch.Generator().manual_seed(0)
    values = torch.randn(2, 43, 2, 32, generator=random).to(device, dtype)
    # Past every edge, and never on a cell's centre, where the gradient jumps.
    sampling_locations = (torch.randint(-20, 84, (2, 5, 2, 2, 2, 2), generator=random) + 0.25).to(device) / 64
    attention_weights = torch.rand(sampling_locations.shape[:-1], generator=random).to(device)

    def exact(values: Tensor, *sampling: Tensor) -> Tensor:
        return deformable_attention.definition(values.float(), [(5, 7), (2, 4)], *sampling).to(dtype)

    _compare(
        lambda values, *sampling: torch.ops.detr.deformable_attention(values, [5, 7, 2, 4], *sampling),
        exact,
        [values, sampling_locations, attention_weights],
        tolerance=max(1e-4, 2 * torch.finfo(dtype).eps),
    )


def _check_relation(device: torch.device, dtype: torch.dtype) -> None:
    random = torch.Generator().manual_seed(0)
    source, target = (torch.rand(2, count, 4, generator=random).to(device) for count in (3, 37))
    weight, bias = (torch.randn(size, generator=random).to(device) / 8 for size in ((8, 64), (8,)))

    def exact(weight: Tensor, bias: Tensor) -> Tensor:  # in double precision, which TF32 leaves alone
        return relation_bias.definition(*(x.double() for x in (source, target, weight, bias))).float()

    # Squared, so that a pair at the ReLU's kink has no gradient on either side of it.
    _compare(
        lambda weight, bias: torch.ops.detr.relation_bias(source, target, weight, bias).square(),
        lambda weight, bias: exact(weight, bias).square(),
        [weight, bias],
        tolerance=1e-3,
    )


def _compare(kernel: Callable, definition: Callable, inputs: list[Tensor], tolerance: float) -> None:
    results = []
    for function in kernel, definition:
        out = function(*(tensor.requires_grad_() for tensor in inputs))
        grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
        results.append((out, *torch.autograd.grad(out, inputs, grad)))
    for found, expected in zip(*results, strict=True):
        error = ((found - expected).abs().max() / expected.abs().max()).item()
        if not error <= tolerance:
            raise ArithmeticError(f"it differs from the definition by {error:.2g} of the largest value")
