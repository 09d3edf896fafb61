"""Other spellings of some torch functions, used while a model is traced, so that the models need none."""

from collections.abc import Callable, Container, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Rewrites(TorchFunctionMode):
    """`reached` are the numbers of best tokens that every input has enough tokens for."""

    def __init__(self, portable: bool, reached: Container[int] = ()) -> None:
        super().__init__()
        self._table: dict[Any, Callable] = {
            Tensor.chunk: _chunks,
            Tensor.split: _parts,
            F.scaled_dot_product_attention: _attention,
            F.gelu: _gelu,
            F.interpolate: _interpolate,
            torch.div: _quotient,
            torch.sym_min: lambda a, b: a if isinstance(a, int) and a in reached else torch.sym_min(a, b),
        }
        if portable:
            self._table |= {
                Tensor.all: _all,
                F.grid_sample: _gathered_samples,
                F.layer_norm: _layer_norm,
                Tensor.cumsum: _running_sum,
            }

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        return self._table.get(func, func)(*args, **(kwargs or {}))


# As slices: the optimizer cannot fold a Split of constants, nor drop a part that nothing reads.
def _chunks(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _parts(x, -(-x.shape[dim] // chunks), dim)


def _parts(x: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    if isinstance(split_size, Sequence):
        ends = list(accumulate(split_size, initial=0))
    else:
        ends = [*range(0, x.shape[dim], split_size), x.shape[dim]]
    return tuple(x.narrow(dim, start, end - start) for start, end in pairwise(ends))


def _quotient(x: Tensor, divisor: Any, rounding_mode: str | None = None) -> Tensor:
    """ONNX's Div truncates integers by itself, where the exporter would go through floats."""
    if rounding_mode == "trunc" and isinstance(divisor, int) and x.dtype == torch.int64:
        return torch.onnx.ops.symbolic("Div", (x, torch.tensor(divisor)), dtype=x.dtype, shape=x.shape)
    return torch.div(x, divisor, rounding_mode=rounding_mode)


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


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """In the order of operators that runtimes know, and fuse."""
    return (
        x * (torch.erf(x / 2**0.5) + 1) * 0.5 if approximate == "none" else F.gelu(x, approximate=approximate)
    )


def _interpolate(x: Tensor, size: Any = None, **options: Any) -> Tensor:
    if not (isinstance(size, Sequence) and x.ndim == 4):
        return F.interpolate(x, size, **options)
    if options["mode"] == "nearest" and not all(map(_is_multiple, size, x.shape[2:])):
        # ONNX's Resize rounds otherwise at exact boundaries, which would move the edge of the padding.
        for axis, new in enumerate(size, 2):
            step = _number(x.shape[axis]) / _number(new)
            x = x.index_select(axis, (torch.arange(new).float() * step).long())
        return x
    if options["mode"] == "bicubic" and options["antialias"]:  # a ViT's position table; few runtimes have it
        return _cubic_weights(x.shape[2], size[0]) @ x @ _cubic_weights(x.shape[3], size[1]).transpose(0, 1)
    return F.interpolate(x, size, **options)


def _is_multiple(new: Any, old: Any) -> bool:
    return isinstance(new, int) and isinstance(old, int) and new in (old, 2 * old, 4 * old)


def _number(size: Any) -> Tensor:
    """A side, which may be symbolic, in float32."""
    return torch.full((), size, dtype=torch.float32)


def _cubic_weights(old: Any, new: Any) -> Tensor:
    """(new, old): Keys' kernel with a = -0.5, widened when it shrinks."""
    step = _number(old) / _number(new)
    centres = (torch.arange(new).float()[:, None] + 0.5) * step
    t = ((torch.arange(old).float() + 0.5 - centres) / step.clamp(min=1)).abs().clamp(max=2)
    weights = torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
    return weights / weights.sum(1, keepdim=True)


def _layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    axes = list(range(-len(shape), 0))
    x = x - x.mean(axes, keepdim=True)
    x = x / ((x**2).mean(axes, keepdim=True) + eps).sqrt()
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _all(flags: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """Without ReduceMin, which PPQ lacks."""
    return (~flags).float().sum(dim, keepdim) < 0.5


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
