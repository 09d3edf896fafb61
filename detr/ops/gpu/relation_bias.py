# Triton reads annotations as its own types, so the kernels' arguments go without.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: allow-untyped-defs, allow-incomplete-defs
"""The relation bias in Triton. A program takes one attending query, whose features never reach memory.

The 64 features are four (16, BLOCK) tiles: the sines and cosines of the distances and of the proportions.
A tile's rows are the 8 frequencies along x, then along y.
"""

import math
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from detr.ops.definitions import relation_bias

TILE = {"HEADS": 16, "BLOCK": 32}  # 16 is the least that tl.dot takes
EPS = tl.constexpr(relation_bias.EPS)
TURN = tl.constexpr(2 * math.pi)


def forward(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = source.new_empty(len(source), len(bias), source.shape[1], target.shape[1])
    _launch(forward_kernel, source, target, weight, bias, out)
    return out


def backward(
    grad: Tensor, source: Tensor, target: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    # One for each query.
    grad_weight, grad_bias = (x.new_empty(*source.shape[:2], *x.shape) for x in (weight, bias))
    _launch(backward_kernel, source, target, weight, bias, grad, grad_weight, grad_bias)
    return grad_weight.sum((0, 1)), grad_bias.sum((0, 1))


def _launch(kernel: Any, source: Tensor, target: Tensor, weight: Tensor, *tensors: Tensor) -> None:
    sources, targets = (torch.cat([x, relation_bias.size_embedding(x)], -1) for x in (source, target))
    targets, frequencies = targets.mT.contiguous(), _frequencies(source.device)  # (B, 36, J)
    grid = len(source) * source.shape[1], triton.cdiv(len(weight), TILE["HEADS"])
    with torch.cuda.device_of(source):
        kernel[grid](
            sources,
            targets,
            frequencies,
            weight,
            *tensors,
            source.shape[1],
            target.shape[1],
            len(weight),
            **TILE,
        )


@cache
def _frequencies(device: torch.device) -> Tensor:
    return torch.tensor(relation_bias.FREQUENCIES, dtype=torch.float32, device=device)


@triton.jit
def _features(Source, Targets, Frequencies, j, width):
    axis, k, live = tl.arange(0, 2)[:, None], tl.arange(0, 16)[:, None], j < width
    apart = tl.abs(tl.load(Source + axis) - tl.load(Targets + axis * width + j, live, 0.0))
    distance = tl.log(tl.div_rn(apart, tl.load(Source + 2 + axis) + EPS) + 1)  # (2, BLOCK)
    angle = tl.reshape(
        distance[:, None, :] * tl.load(Frequencies + tl.arange(0, 8))[None, :, None], (16, j.shape[1])
    )
    turns = tl.floor(angle / TURN + 0.5)  # taken off in two parts, so that the first does not round
    angle = angle - turns * 6.28125 - turns * (TURN - 6.28125)

    sin_a, cos_a = tl.load(Source + 4 + 2 * k), tl.load(Source + 5 + 2 * k)
    sin_b = tl.load(Targets + (4 + 2 * k) * width + j, live, 0.0)
    cos_b = tl.load(Targets + (5 + 2 * k) * width + j, live, 0.0)
    return tl.sin(angle), tl.cos(angle), sin_a * cos_b - cos_a * sin_b, cos_a * cos_b + sin_a * sin_b


@triton.jit
def _product(a, b, summed):
    return tl.dot(a, b, summed, input_precision="ieee")


@triton.jit
def _project(Weight, Bias, head, heads, sin_distance, cos_distance, sin_size, cos_size):
    at, live = Weight + head * 64 + 2 * tl.arange(0, 16)[None, :], head < heads
    summed = tl.broadcast_to(tl.load(Bias + head, live, 0.0), (head.shape[0], sin_distance.shape[1]))
    summed = _product(tl.load(at, live, 0.0), sin_distance, summed)
    summed = _product(tl.load(at + 1, live, 0.0), cos_distance, summed)
    summed = _product(tl.load(at + 32, live, 0.0), sin_size, summed)
    return _product(tl.load(at + 33, live, 0.0), cos_size, summed)


@triton.jit(do_not_specialize=["height", "width"])
def forward_kernel(
    Sources,
    Targets,
    Frequencies,
    Weight,
    Bias,
    Out,
    height,
    width,
    heads,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    image, head = row // height, tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    pairs = ((image * heads + head) * height + row % height) * width
    for start in range(0, width, BLOCK):
        j = start + tl.arange(0, BLOCK)[None, :]
        a, b, c, d = _features(Sources + row * 36, Targets + image * 36 * width, Frequencies, j, width)
        linear = _project(Weight, Bias, head, heads, a, b, c, d)
        tl.store(Out + pairs + j, tl.where(linear <= 0, 0.0, linear), (head < heads) & (j < width))


@triton.jit(do_not_specialize=["height", "width"])
def backward_kernel(
    Sources, Targets, Frequencies, Weight, Bias, Grad, GradWeight, GradBias,
    height, width, heads, HEADS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    image, head = row // height, tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    pairs = ((image * heads + head) * height + row % height) * width
    by_bias, by_a = tl.zeros((HEADS, BLOCK), tl.float32), tl.zeros((HEADS, 16), tl.float32)
    by_b, by_c, by_d = by_a, by_a, by_a
    for start in range(0, width, BLOCK):
        j = start + tl.arange(0, BLOCK)[None, :]
        a, b, c, d = _features(Sources + row * 36, Targets + image * 36 * width, Frequencies, j, width)
        grad = tl.load(Grad + pairs + j, (head < heads) & (j < width), 0.0)
        grad = tl.where(_project(Weight, Bias, head, heads, a, b, c, d) <= 0, 0.0, grad)
        by_bias += grad
        by_a, by_b = _product(grad, tl.trans(a), by_a), _product(grad, tl.trans(b), by_b)
        by_c, by_d = _product(grad, tl.trans(c), by_c), _product(grad, tl.trans(d), by_d)
    at, live = GradWeight + (row * heads + head) * 64 + 2 * tl.arange(0, 16)[None, :], head < heads
    tl.store(at, by_a, live)
    tl.store(at + 1, by_b, live)
    tl.store(at + 32, by_c, live)
    tl.store(at + 33, by_d, live)
    tl.store(GradBias + row * heads + head, tl.sum(by_bias, 1, keep_dims=True), live)
