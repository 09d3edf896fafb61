"""Deformable attention on the CPU.

A task is one head of one image, so no two threads add to the same gradient and the order of every sum is
fixed. It copies its cells into a table where each level has a border of zeros, and clamps every sampling
location into that border: the loops then need no branch, and no location can lead outside the table.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy import float32, int32, ndarray
from torch import Tensor

from detr.ops.cpu.runtime import helper, kernel, run_tasks
from detr.ops.cpu.vectors import LANES, aligned_zeros, load, prefetch, spread, store, total

BORDER = 2  # so that a sample can have all four corners outside
AHEAD = 4  # queries to prefetch: one head's data lie too far apart for the processor to guess


def forward(
    values: Tensor, flat_shapes: list[int], sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    head_dim, padded = values.shape[-1], _whole_vectors(values)
    out = padded.new_empty(*sampling_locations.shape[:2], *padded.shape[2:])
    _run(_forward, flat_shapes, padded, sampling_locations, attention_weights, out)
    return out[..., :head_dim].flatten(2).to(values.dtype).contiguous()


def backward(
    grad: Tensor,
    values: Tensor,
    flat_shapes: list[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = _whole_vectors(values), sampling_locations, attention_weights
    grad_values, grad_locations, grad_weights = gradients = [torch.empty_like(x) for x in inputs]
    _run(_backward, flat_shapes, *inputs, _whole_vectors(grad.unflatten(-1, values.shape[2:])), *gradients)
    return grad_values[..., : values.shape[-1]].to(values.dtype).contiguous(), grad_locations, grad_weights


def _whole_vectors(tensor: Tensor) -> Tensor:
    missing = -tensor.shape[-1] % LANES
    return F.pad(tensor.float(), (0, missing)) if missing else tensor.float()


def _run(
    function: Callable, flat_shapes: list[int], values: Tensor, locations: Tensor, *rest: Tensor
) -> None:
    batch, _, heads, head_dim = values.shape
    layout = np.array(flat_shapes, np.int64).reshape(-1, 2), heads, head_dim, locations.shape[-2]
    arrays = [tensor.detach().numpy().reshape(batch, -1) for tensor in (values, locations, *rest)]
    images = list(zip(*arrays, strict=True))
    run_tasks(lambda task: function(*images[task // heads], *layout, task % heads), batch * heads)


@helper
def _layout(spatial_shapes: ndarray, points: int) -> tuple[ndarray, ndarray, ndarray, int]:
    """The width, height and first cell in the table of each sample's level; and the table's length."""
    samples = len(spatial_shapes) * points
    widths, heights, origins = np.empty(samples, int32), np.empty(samples, int32), np.empty(samples, int32)
    cells = 0
    for level in range(len(spatial_shapes)):
        height, width = spatial_shapes[level, 0], spatial_shapes[level, 1]
        for sample in range(level * points, (level + 1) * points):
            widths[sample], heights[sample] = width, height
            origins[sample] = cells + BORDER * (width + 2 * BORDER) + BORDER
        cells += (height + 2 * BORDER) * (width + 2 * BORDER)
    return widths, heights, origins, cells


@helper
def _copy(
    values: ndarray, table: ndarray, spatial_shapes: ndarray, heads: int, head_dim: int, head: int, back: bool
) -> None:
    """Copy one head's cells into the table, or `back` out of it."""
    outer, cell = head * head_dim, 0
    for level in range(len(spatial_shapes)):
        height, width = spatial_shapes[level, 0], spatial_shapes[level, 1]
        for y in range(height):
            for x in range(width):
                inner = (cell + (y + BORDER) * (width + 2 * BORDER) + x + BORDER) * head_dim
                for lane in range(0, head_dim, LANES):
                    prefetch(values, outer + 4 * AHEAD * heads * head_dim + lane)
                    if back:
                        store(values, outer + lane, load(table, inner + lane))
                    else:
                        store(table, inner + lane, load(values, outer + lane))
                outer += heads * head_dim
        cell += (height + 2 * BORDER) * (width + 2 * BORDER)


@helper
def _split(location: float32, size: int32) -> tuple[int32, float32]:
    """The cell at or before a location, clamped into the border, and the fraction beyond it (NaN stays NaN)."""
    pixel = location * float32(size) - float32(0.5)
    whole = np.floor(pixel)
    cell = whole if whole > float32(-BORDER) else float32(-BORDER)
    return int32(cell if cell < float32(size) else float32(size)), pixel - whole


@helper
def _prefetch(array: ndarray, row: int, length: int) -> None:
    for start in range(row * length, (row + 1) * length, LANES):
        prefetch(array, start)


@kernel("void(f4[::1], f4[::1], f4[::1], f4[::1], i8[:, ::1], i8, i8, i8, i8)")
def _forward(
    values: ndarray,
    sampling_locations: ndarray,
    attention_weights: ndarray,
    out: ndarray,
    spatial_shapes: ndarray,
    heads: int,
    head_dim: int,
    points: int,
    head: int,
) -> None:
    widths, heights, origins, cells = _layout(spatial_shapes, points)
    samples = len(origins)
    table = aligned_zeros(cells * head_dim)
    _copy(values, table, spatial_shapes, heads, head_dim, head, False)
    corners, fx, fy = np.empty(samples, int32), np.empty(samples, float32), np.empty(samples, float32)

    for row in range(head, len(out) // head_dim, heads):  # a row is one head of one query
        _prefetch(sampling_locations, row + AHEAD * heads, 2 * samples)
        _prefetch(attention_weights, row + AHEAD * heads, samples)
        _prefetch(out, row + AHEAD * heads, head_dim)
        location, weight = sampling_locations[2 * row * samples :], attention_weights[row * samples :]
        for s in range(samples):
            x, fx[s] = _split(location[2 * s], widths[s])
            y, fy[s] = _split(location[2 * s + 1], heights[s])
            corners[s] = origins[s] + y * (widths[s] + 2 * BORDER) + x
        for lane in range(0, head_dim, LANES):
            summed = spread(0)
            for s in range(samples):
                above = corners[s] * head_dim + lane
                below = above + (widths[s] + 2 * BORDER) * head_dim
                a, b = load(table, above), load(table, above + head_dim)
                c, d = load(table, below), load(table, below + head_dim)
                top, bottom = a + spread(fx[s]) * (b - a), c + spread(fx[s]) * (d - c)
                summed += spread(weight[s]) * (top + spread(fy[s]) * (bottom - top))
            store(out, row * head_dim + lane, summed)


@kernel("void(f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], i8[:, ::1], i8, i8, i8, i8)")
def _backward(
    values: ndarray,
    sampling_locations: ndarray,
    attention_weights: ndarray,
    grad: ndarray,
    grad_values: ndarray,
    grad_locations: ndarray,
    grad_weights: ndarray,
    spatial_shapes: ndarray,
    heads: int,
    head_dim: int,
    points: int,
    head: int,
) -> None:
    widths, heights, origins, cells = _layout(spatial_shapes, points)
    samples = len(origins)
    table, grad_table = aligned_zeros(cells * head_dim), aligned_zeros(cells * head_dim)
    _copy(values, table, spatial_shapes, heads, head_dim, head, False)
    corners, fx, fy = np.empty(samples, int32), np.empty(samples, float32), np.empty(samples, float32)

    for row in range(head, len(grad) // head_dim, heads):
        for array, length in (
            (sampling_locations, 2),
            (grad_locations, 2),
            (attention_weights, 1),
            (grad_weights, 1),
        ):
            _prefetch(array, row + AHEAD * heads, length * samples)
        _prefetch(grad, row + AHEAD * heads, head_dim)
        location, weight = sampling_locations[2 * row * samples :], attention_weights[row * samples :]
        grad_location, grad_weight = grad_locations[2 * row * samples :], grad_weights[row * samples :]
        for s in range(samples):
            x, fx[s] = _split(location[2 * s], widths[s])
            y, fy[s] = _split(location[2 * s + 1], heights[s])
            corners[s] = origins[s] + y * (widths[s] + 2 * BORDER) + x
        for s in range(samples):
            right, down = spread(fx[s]), spread(fy[s])
            by_weight = by_x = by_y = spread(0)
            for lane in range(0, head_dim, LANES):
                above = corners[s] * head_dim + lane
                below = above + (widths[s] + 2 * BORDER) * head_dim
                g = load(grad, row * head_dim + lane)
                a, b = load(table, above), load(table, above + head_dim)
                c, d = load(table, below), load(table, below + head_dim)
                top, bottom = a + right * (b - a), c + right * (d - c)
                by_weight += g * (top + down * (bottom - top))
                by_x += g * ((b - a) + down * ((d - c) - (b - a)))
                by_y += g * (bottom - top)

                g = g * spread(weight[s])
                for left, share in (above, g - g * down), (below, g * down):
                    store(grad_table, left, load(grad_table, left) + (share - share * right))
                    store(grad_table, left + head_dim, load(grad_table, left + head_dim) + share * right)
            grad_weight[s] = total(by_weight)
            grad_location[2 * s] = total(by_x) * weight[s] * float32(widths[s])
            grad_location[2 * s + 1] = total(by_y) * weight[s] * float32(heights[s])
    _copy(grad_values, grad_table, spatial_shapes, heads, head_dim, head, True)
