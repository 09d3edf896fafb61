"""Other spellings of some torch functions, used while a model is traced, so that the models need none."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Rewrites(TorchFunctionMode):
    def __init__(self, dynamic: bool, portable: bool) -> None:
        super().__init__()
        self._table: dict[Any, Callable] = {
            torch.sym_min: _smaller,
            Tensor.unflatten: _unflatten,
            Tensor.flatten: _flatten,
            F.scaled_dot_product_attention: _attention,
            F.interpolate: _interpolate,
        }
        if portable:
            self._table |= {F.grid_sample: _gathered_samples, Tensor.cumsum: _running_sum}
        self._dynamic = dynamic

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        result = self._table.get(func, func)(*args, **(kwargs or {}))
        # The tracer makes every size a tensor. Plain numbers make a much smaller graph.
        if not self._dynamic and isinstance(result, torch.Size):
            return torch.Size(map(int, result))
        return result


def _smaller(a: Any, b: Any) -> Any:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return torch.minimum(*(x if isinstance(x, Tensor) else torch.tensor(x) for x in (a, b)))
    return min(a, b)


# The exporter loses the rank of what these two return, and later operators need it.
def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return x.reshape(*x.shape[: start_dim % x.ndim], -1, *x.shape[end_dim % x.ndim + 1 :])


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """With no infinity, and in any opset."""
    if is_causal:
        raise NotImplementedError("causal attention")
    logits = (query * (scale or int(query.shape[-1]) ** -0.5)) @ key.transpose(-1, -2)
    if attn_mask is not None:
        logits = logits + (torch.where(attn_mask, 0.0, -1e4) if attn_mask.dtype == torch.bool else attn_mask)
    return logits.softmax(-1) @ value


def _interpolate(x: Tensor, size: Any = None, **options: Any) -> Tensor:
    if not (isinstance(size, Sequence) and x.ndim == 4):
        return F.interpolate(x, size, **options)
    if options["mode"] == "nearest":
        # ONNX's Resize rounds otherwise at exact boundaries, which would move the edge of the padding.
        for axis, new in enumerate(size, 2):
            step = _number(x.shape[axis]) / _number(new)
            x = x.index_select(axis, (torch.arange(new).float() * step).long())
        return x
    if options["mode"] == "bicubic" and options["antialias"]:  # a ViT's position table; ONNX 17 lacks it
        return _cubic_weights(x.shape[2], size[0]) @ x @ _cubic_weights(x.shape[3], size[1]).transpose(0, 1)
    return F.interpolate(x, size, **options)


def _number(size: Any) -> Tensor:
    return size.float() if isinstance(size, Tensor) else torch.tensor(float(size))


def _cubic_weights(old: Any, new: Any) -> Tensor:
    """(new, old): Keys' kernel with a = -0.5, widened when it shrinks."""
    step = _number(old) / _number(new)
    centres = (torch.arange(new).float()[:, None] + 0.5) * step
    t = ((torch.arange(old).float() + 0.5 - centres) / step.clamp(min=1)).abs().clamp(max=2)
    weights = torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
    return weights / weights.sum(1, keepdim=True)


def _running_sum(x: Tensor, dim: int) -> Tensor:
    """CumSum as a masked sum, which is cheap on a mask of cells."""
    indices = torch.arange(x.shape[dim]).float()
    so_far = (indices[:, None] - indices + 1).clamp(0, 1)
    return (x.transpose(dim, -1)[..., None, :] * so_far).sum(-1).transpose(dim, -1)


def _gathered_samples(cells: Tensor, grid: Tensor, **options: Any) -> Tensor:
    """GridSample as four lookups: cells (N, D, h, w) at grid (N, Q, P, 2) give (N, D, Q, P)."""
    usual = {"mode": "bilinear", "padding_mode": "zeros", "align_corners": False}
    if any(value not in (None, usual[name]) for name, value in options.items()):
        raise NotImplementedError(f"a portable grid_sample with {options}")
    count, depth, height, width = cells.shape
    # A border of zeros, onto which every location outside is clamped, needs no test of validity.
    rows = F.pad(cells, (1, 2, 1, 2)).permute(0, 2, 3, 1).reshape(-1, depth)
    x, y = (
        (((grid[..., axis] + 1) * side + 1) / (2 * side + 2)).clamp(0, 1) * (side + 1)
        for axis, side in enumerate((_number(width), _number(height)))
    )
    left, top, stride = x.floor(), y.floor(), width + 3
    corner = (torch.arange(count)[:, None, None] * (height + 3) + top.long()) * stride + left.long()
    across, down = (x - left)[..., None], (y - top)[..., None]
    a, b, c, d = (F.embedding(corner + step, rows) for step in (0, 1, stride, stride + 1))
    upper, lower = a + (b - a) * across, c + (d - c) * across
    return (upper + (lower - upper) * down).permute(0, 3, 1, 2)
