# Triton reads annotations as its own types, so the kernels' arguments go without.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: allow-untyped-defs, allow-incomplete-defs
"""Deformable attention in Triton. A row is one head of one query; all sums are in float32."""

from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = {"ROWS": 16, "LANES": 32}  # a wider head takes several tiles


def forward(
    values: Tensor, flat_shapes: list[int], sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    out = values.new_empty(*sampling_locations.shape[:2], values.shape[2] * values.shape[3])
    _launch(forward_kernel, values, flat_shapes, sampling_locations, attention_weights, out)
    return out


def backward(
    grad: Tensor,
    values: Tensor,
    flat_shapes: list[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_values = torch.zeros_like(values, dtype=torch.float32)
    rest = torch.empty_like(sampling_locations), torch.empty_like(attention_weights)
    _launch(
        backward_kernel, values, flat_shapes, sampling_locations, attention_weights, grad, grad_values, *rest
    )
    return grad_values.to(values.dtype), *rest


def _launch(
    kernel: Any, values: Tensor, flat_shapes: list[int], sampling_locations: Tensor, *tensors: Tensor
) -> None:
    batch, queries, heads, levels, points, _ = sampling_locations.shape
    rows, table = batch * queries * heads, _level_table(tuple(flat_shapes), values.device)
    sizes = rows, queries, values.shape[1], heads, values.shape[3], levels, points
    with torch.cuda.device_of(values):
        kernel[(triton.cdiv(rows, TILE["ROWS"]),)](
            values, table, sampling_locations, *tensors, *sizes, **TILE
        )


@lru_cache(maxsize=64)  # a copy to the device waits for it, and every layer needs the same one
def _level_table(flat_shapes: tuple[int, ...], device: torch.device) -> Tensor:
    """The height, width and first cell of each level."""
    table, first = [], 0
    for height, width in zip(flat_shapes[::2], flat_shapes[1::2], strict=True):
        table.append((height, width, first))
        first += height * width
    return torch.tensor(table, dtype=torch.int32, device=device)


@triton.jit
def _split(location, size):
    """The cell at or before a location, kept small enough for an integer, and the fraction beyond it."""
    pixel = location * size - 0.5
    whole = tl.floor(pixel)
    cell = tl.where(whole > -2.0, whole, -2.0)
    return tl.where(cell < size, cell, size).to(tl.int32), pixel - whole


@triton.jit
def _locate(Table, Locations, level, sample, live):
    height, width = tl.load(Table + 3 * level), tl.load(Table + 3 * level + 1)
    x, right = _split(tl.load(Locations + 2 * sample, live, 0.0), width.to(tl.float32))
    y, down = _split(tl.load(Locations + 2 * sample + 1, live, 0.0), height.to(tl.float32))
    return x, y, right, down, height, width, tl.load(Table + 3 * level + 2)


@triton.jit
def _corner(x, y, corner: tl.constexpr, height, width, right, down):
    """One of the four cells: its index in the level, whether it exists, and its share along each axis."""
    x, y = x + corner % 2, y + corner // 2
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    share_x = right if corner % 2 == 1 else 1 - right
    share_y = down if corner // 2 == 1 else 1 - down
    return y * width + x, inside, share_x, share_y


@triton.jit(do_not_specialize=["rows", "queries", "cells"])
def forward_kernel(
    Values, Table, Locations, Weights, Out,
    rows, queries, cells, heads, head_dim, levels, points, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    image, head = row // (queries * heads), row % heads
    for first_lane in range(0, head_dim, LANES):
        lane = first_lane + tl.arange(0, LANES)[None, :]
        wanted = live & (lane < head_dim)
        summed = tl.zeros((ROWS, LANES), tl.float32)
        for index in range(levels * points):
            sample = row * levels * points + index
            x, y, right, down, height, width, first = _locate(Table, Locations, index // points, sample, live)
            weight = tl.load(Weights + sample, live, 0.0)
            for corner in tl.static_range(4):
                cell, inside, share_x, share_y = _corner(x, y, corner, height, width, right, down)
                at = ((image * cells + first + cell) * heads + head) * head_dim + lane
                value = tl.load(Values + at, wanted & inside, 0.0).to(tl.float32)
                summed += weight * share_x * share_y * value
        tl.store(Out + row * head_dim + lane, summed.to(Out.dtype.element_ty), wanted)


@triton.jit(do_not_specialize=["rows", "queries", "cells"])
def backward_kernel(
    Values, Table, Locations, Weights, Grad, GradValues, GradLocations, GradWeights,
    rows, queries, cells, heads, head_dim, levels, points, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    image, head = row // (queries * heads), row % heads
    for index in range(levels * points):
        sample = row * levels * points + index
        x, y, right, down, height, width, first = _locate(Table, Locations, index // points, sample, live)
        weight = tl.load(Weights + sample, live, 0.0)
        by_weight = tl.zeros((ROWS, LANES), tl.float32)
        by_x, by_y = by_weight, by_weight
        for first_lane in range(0, head_dim, LANES):
            lane = first_lane + tl.arange(0, LANES)[None, :]
            wanted = live & (lane < head_dim)
            grad = tl.load(Grad + row * head_dim + lane, wanted, 0.0).to(tl.float32)
            for corner in tl.static_range(4):
                cell, inside, share_x, share_y = _corner(x, y, corner, height, width, right, down)
                at = ((image * cells + first + cell) * heads + head) * head_dim + lane
                product = grad * tl.load(Values + at, wanted & inside, 0.0).to(tl.float32)
                by_weight += share_x * share_y * product
                by_x += (2 * (corner % 2) - 1) * share_y * product
                by_y += (2 * (corner // 2) - 1) * share_x * product
                tl.atomic_add(
                    GradValues + at, weight * share_x * share_y * grad, wanted & inside, sem="relaxed"
                )
        tl.store(GradWeights + sample, tl.sum(by_weight, 1, keep_dims=True), live)
        tl.store(GradLocations + 2 * sample, tl.sum(by_x, 1, keep_dims=True) * weight * width, live)
        tl.store(GradLocations + 2 * sample + 1, tl.sum(by_y, 1, keep_dims=True) * weight * height, live)
