"""Matrix products, by the fastest of the libraries that torch ships.

Torch multiplies float32 matrices with MKL, which leaves AVX-512 unused on AMD's processors. It convolves with oneDNN,
which does not. So there a large product runs as a 1×1 convolution, at about twice the rate. The rule goes by the
processor and the shapes, never by a timing, so a run repeats exactly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from detr.ops.dispatch import is_exporting

# Rows × inputs × outputs: below these, the call costs more than it saves.
_LEAST_PRODUCT, _LEAST_HALF_PRODUCT = 2**23, 2**27
# It changes nothing in a 1×1 convolution, but without it torch goes back to MKL on one thread.
_DILATION = 2
_IMITATED: ContextVar[str | None] = ContextVar("imitated_device", default=None)


def runs_on_cpu(x: Tensor) -> bool:
    """Whether operators run one by one on a CPU, with no exporter or compiler to rearrange them."""
    if is_exporting() or torch.compiler.is_compiling():
        return False
    return (_IMITATED.get() or x.device.type) == "cpu"


@contextmanager
def as_on(device_type: str) -> Iterator[None]:
    """Within it, layers run the operators that they would on this type of device, so that those can be counted."""
    token = _IMITATED.set(device_type)
    try:
        yield
    finally:
        _IMITATED.reset(token)


def multiplies_slowly(x: Tensor) -> bool:
    """Whether torch would give the products of `x` to MKL, on a processor where that is slow."""
    return runs_on_cpu(x) and x.is_cpu and _has_slow_mkl()


@cache
def _has_slow_mkl() -> bool:
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    features = get_host_cpu_features() if is_wide and has_both else {}
    return all(features.get(name) for name in ("sse4a", "avx512bf16"))  # only AMD has the first


def is_convolved(x: Tensor, weight: Tensor) -> bool:
    if not multiplies_slowly(x):
        return False
    size = x.numel() * len(weight)
    if torch.is_autocast_enabled("cpu"):  # oneDNN has bf16 either way, but adds a convolution's bias faster
        return size >= _LEAST_HALF_PRODUCT and not torch.is_grad_enabled()
    return size >= _LEAST_PRODUCT and x.dtype == weight.dtype == torch.float32


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    return _Product.apply(x, weight, bias) if is_convolved(x, weight) else F.linear(x, weight, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        # Detached, so that it is no view: changing one in place would make backward copy its gradient.
        return _output(x, weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        grad = grad.contiguous()
        return (
            _input_gradient(grad, weight) if of_x else None,
            _weight_gradient(grad, x) if of_weight else None,
            grad.sum_to_size(len(weight)) if of_bias else None,
        )


class FeedForward(torch.autograd.Function):
    """Two convolved products with a ReLU between them, on `rows` of x (N, C) at a time.

    Backward computes the hidden values again. In the paper's model that saves over 1 GB, for about 5% of a step.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: int, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
        ctx.save_for_backward(x, w1, b1, w2)
        ctx.rows = rows
        return torch.cat([_output(_output(part, w1, b1).relu_(), w2, b2) for part in x.split(rows)])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w1, b1, w2 = ctx.saved_tensors
        of_x, (of_w1, of_b1, of_w2) = torch.empty_like(x), map(torch.zeros_like, (w1, b1, w2.T.contiguous()))
        for part, of_output, of_part in zip(*(each.split(ctx.rows) for each in (x, grad, of_x)), strict=True):
            hidden = _output(part, w1, b1).relu_()
            of_w2 += _weight_gradient(hidden, of_output)
            of_hidden = _input_gradient(of_output, w2).mul_(hidden.sign_())
            of_w1 += _weight_gradient(of_hidden, part)
            of_b1 += of_hidden.sum(0)
            of_part.copy_(_input_gradient(of_hidden, w1))
        return of_x, None, of_w1, of_b1, of_w2.T, grad.sum(0)


def _output(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _as_rows(F.conv2d(_as_picture(x), weight[..., None, None], bias, dilation=_DILATION), x)


def _input_gradient(grad: Tensor, weight: Tensor) -> Tensor:
    return _as_rows(F.conv_transpose2d(_as_picture(grad), weight[..., None, None], dilation=_DILATION), grad)


def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if grad.shape[-1] < x.shape[-1]:  # oneDNN is faster with the wider one as the output
        return _weight_gradient(x, grad).T
    shape = (grad.shape[-1], x.shape[-1], 1, 1)
    return conv2d_weight(_as_picture(x), shape, _as_picture(grad), dilation=_DILATION).flatten(1)


def _as_picture(rows: Tensor) -> Tensor:
    """(1, C, 1, N) in channels-last order, which is how the rows lie."""
    return rows.contiguous().view(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)


def _as_rows(picture: Tensor, like: Tensor) -> Tensor:
    return picture.permute(0, 2, 3, 1).reshape(*like.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight, self.bias)


def use_fast_products(model: nn.Module) -> None:
    """In all its linear layers, those of other libraries too."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
