"""Deformable attention on the CPU.

A task is one head of one image, so no two threads add to the same gradient and the order of every sum is
fixed. It copies its cells into a table where each level has a border of zeros, and clamps every place into
that border: the loops then need no branch, and no place can lead outside the table.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy import float32, int32, ndarray
from torch import Tensor

from detr.ops.cpu.runtime import helper, kernel, run_tasks
from detr.ops.cpu.vectors import LANES, aligned_zeros, load, prefetch, spread, store, total

BORDER = 2  # so that a sample can have all four corners outside
AHEAD = 4  # queries to prefetch: one head's data lie too far apart for the processor to guess


def forward(values: Tensor, shapes: Sequence[tuple[int, int]], places: Tensor, weights: Tensor) -> Tensor:
    batch, _, heads, depth = values.shape
    dtype, values = values.dtype, _whole_vectors(values)
    out = values.new_empty(batch, places.shape[1], heads, values.shape[-1])
    layout = np.array(shapes, np.int64), heads, values.shape[-1], weights.shape[-1]
    images = _flat_images(values, places, weights, out)
    run_tasks(lambda task: _forward(*images[task // heads], *layout, task % heads), batch * heads)
    return out[..., :depth].flatten(2).to(dtype).contiguous()


def backward(
    grad: Tensor, values: Tensor, shapes: Sequence[tuple[int, int]], places: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    batch, _, heads, depth = values.shape
    dtype, values = values.dtype, _whole_vectors(values)
    grad = _whole_vectors(grad.unflatten(-1, (heads, depth)))
    d_values, d_places, d_weights = (torch.empty_like(tensor) for tensor in (values, places, weights))
    layout = np.array(shapes, np.int64), heads, values.shape[-1], weights.shape[-1]
    images = _flat_images(values, places, weights, grad, d_values, d_places, d_weights)
    run_tasks(lambda task: _backward(*images[task // heads], *layout, task % heads), batch * heads)
    return d_values[..., :depth].to(dtype).contiguous(), d_places, d_weights


def _whole_vectors(tensor: Tensor) -> Tensor:
    missing = -tensor.shape[-1] % LANES
    return F.pad(tensor.float(), (0, missing)) if missing else tensor.float()


def _flat_images(*tensors: Tensor) -> list[tuple[ndarray, ...]]:
    return list(zip(*(tensor.detach().numpy().reshape(len(tensor), -1) for tensor in tensors), strict=True))


@helper
def _layout(shapes: ndarray, points: int) -> tuple[ndarray, ndarray, ndarray, int]:
    """The width, height and first cell in the table of each sample's level; and the table's length."""
    samples = len(shapes) * points
    widths, heights, origins = np.empty(samples, int32), np.empty(samples, int32), np.empty(samples, int32)
    cells = 0
    for level in range(len(shapes)):
        height, width = shapes[level, 0], shapes[level, 1]
        for sample in range(level * points, (level + 1) * points):
            widths[sample], heights[sample] = width, height
            origins[sample] = cells + BORDER * (width + 2 * BORDER) + BORDER
        cells += (height + 2 * BORDER) * (width + 2 * BORDER)
    return widths, heights, origins, cells


@helper
def _copy(
    values: ndarray, table: ndarray, shapes: ndarray, heads: int, depth: int, head: int, back: bool
) -> None:
    """Copy one head's cells into the table, or `back` out of it."""
    outer, cell = head * depth, 0
    for level in range(len(shapes)):
        height, width = shapes[level, 0], shapes[level, 1]
        for y in range(height):
            for x in range(width):
                inner = (cell + (y + BORDER) * (width + 2 * BORDER) + x + BORDER) * depth
                for lane in range(0, depth, LANES):
                    prefetch(values, outer + 4 * AHEAD * heads * depth + lane)
                    if back:
                        store(values, outer + lane, load(table, inner + lane))
                    else:
                        store(table, inner + lane, load(values, outer + lane))
                outer += heads * depth
        cell += (height + 2 * BORDER) * (width + 2 * BORDER)


@helper
def _split(place: float32, size: int32) -> tuple[int32, float32]:
    """The cell at or before a place, clamped into the border, and the fraction beyond it (NaN stays NaN)."""
    pixel = place * float32(size) - float32(0.5)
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
    places: ndarray,
    weights: ndarray,
    out: ndarray,
    shapes: ndarray,
    heads: int,
    depth: int,
    points: int,
    head: int,
) -> None:
    widths, heights, origins, cells = _layout(shapes, points)
    samples = len(origins)
    table = aligned_zeros(cells * depth)
    _copy(values, table, shapes, heads, depth, head, False)
    corners, fx, fy = np.empty(samples, int32), np.empty(samples, float32), np.empty(samples, float32)

    for row in range(head, len(out) // depth, heads):  # a row is one head of one query
        _prefetch(places, row + AHEAD * heads, 2 * samples)
        _prefetch(weights, row + AHEAD * heads, samples)
        _prefetch(out, row + AHEAD * heads, depth)
        place, weight = places[2 * row * samples :], weights[row * samples :]
        for s in range(samples):
            x, fx[s] = _split(place[2 * s], widths[s])
            y, fy[s] = _split(place[2 * s + 1], heights[s])
            corners[s] = origins[s] + y * (widths[s] + 2 * BORDER) + x
        for lane in range(0, depth, LANES):
            summed = spread(0)
            for s in range(samples):
                above = corners[s] * depth + lane
                below = above + (widths[s] + 2 * BORDER) * depth
                a, b = load(table, above), load(table, above + depth)
                c, d = load(table, below), load(table, below + depth)
                top, bottom = a + spread(fx[s]) * (b - a), c + spread(fx[s]) * (d - c)
                summed += spread(weight[s]) * (top + spread(fy[s]) * (bottom - top))
            store(out, row * depth + lane, summed)


@kernel("void(f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], i8[:, ::1], i8, i8, i8, i8)")
def _backward(
    values: ndarray,
    places: ndarray,
    weights: ndarray,
    grad: ndarray,
    d_values: ndarray,
    d_places: ndarray,
    d_weights: ndarray,
    shapes: ndarray,
    heads: int,
    depth: int,
    points: int,
    head: int,
) -> None:
    widths, heights, origins, cells = _layout(shapes, points)
    samples = len(origins)
    table, d_table = aligned_zeros(cells * depth), aligned_zeros(cells * depth)
    _copy(values, table, shapes, heads, depth, head, False)
    corners, fx, fy = np.empty(samples, int32), np.empty(samples, float32), np.empty(samples, float32)

    for row in range(head, len(grad) // depth, heads):
        for array, length in (places, 2), (d_places, 2), (weights, 1), (d_weights, 1):
            _prefetch(array, row + AHEAD * heads, length * samples)
        _prefetch(grad, row + AHEAD * heads, depth)
        place, weight = places[2 * row * samples :], weights[row * samples :]
        d_place, d_weight = d_places[2 * row * samples :], d_weights[row * samples :]
        for s in range(samples):
            x, fx[s] = _split(place[2 * s], widths[s])
            y, fy[s] = _split(place[2 * s + 1], heights[s])
            corners[s] = origins[s] + y * (widths[s] + 2 * BORDER) + x
        for s in range(samples):
            right, down = spread(fx[s]), spread(fy[s])
            by_weight = by_x = by_y = spread(0)
            for lane in range(0, depth, LANES):
                above = corners[s] * depth + lane
                below = above + (widths[s] + 2 * BORDER) * depth
                g = load(grad, row * depth + lane)
                a, b = load(table, above), load(table, above + depth)
                c, d = load(table, below), load(table, below + depth)
                top, bottom = a + right * (b - a), c + right * (d - c)
                by_weight += g * (top + down * (bottom - top))
                by_x += g * ((b - a) + down * ((d - c) - (b - a)))
                by_y += g * (bottom - top)

                g = g * spread(weight[s])
                for left, share in (above, g - g * down), (below, g * down):
                    store(d_table, left, load(d_table, left) + (share - share * right))
                    store(d_table, left + depth, load(d_table, left + depth) + share * right)
            d_weight[s] = total(by_weight)
            d_place[2 * s] = total(by_x) * weight[s] * float32(widths[s])
            d_place[2 * s + 1] = total(by_y) * weight[s] * float32(heights[s])
    _copy(d_values, d_table, shapes, heads, depth, head, True)
