"""Attention without a gradient, by our own kernel on the processors where torch's multiplies slowly."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from detr.ops.dispatch import kernel_module
from detr.ops.products import multiplies_slowly

_FEWEST_TOKENS = 128


def attention(q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None = None, **options: Any) -> Tensor:
    """`F.scaled_dot_product_attention`."""
    if not (
        multiplies_slowly(q)
        and attn_mask is None
        and not any(options.values())
        and not any(x.requires_grad or x.dtype != q.dtype for x in (q, k, v))
        and q.dtype in (torch.float32, torch.bfloat16)
        and q.ndim == 4
        and q.shape == k.shape == v.shape
        and q.shape[2] >= _FEWEST_TOKENS
        and q.shape[3] % 4 == 0
    ):
        return F.scaled_dot_product_attention(q, k, v, attn_mask, **options)
    return kernel_module("attention", q.device).forward(q, k, v).to(q.dtype)


def fast_attention(x: Tensor) -> AbstractContextManager:
    """Within it, the layers of another library use `attention`. `x` is their input."""
    return _Redirected() if multiplies_slowly(x) else nullcontext()


class _Redirected(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        is_attention = func is F.scaled_dot_product_attention and len(args) <= 4
        return (attention if is_attention else func)(*args, **(kwargs or {}))
