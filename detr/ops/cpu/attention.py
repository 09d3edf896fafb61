"""softmax(q·kᵀ/√D)·v without a gradient, for processors with 32 registers of 16 lanes.

A block of queries lies along the lanes, so the softmax needs no sum across them, and both products are one loop.
In bf16, two neighbours along the axis that is summed share 32 bits, and one instruction multiplies both.
"""

import math
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from numpy import float32, ndarray
from torch import Tensor

from detr.ops.cpu.runtime import helper, kernel, run_tasks
from detr.ops.cpu.vectors import (
    LANES,
    aligned_zeros,
    larger,
    load,
    multiply_add,
    nearest_whole,
    pairs_of,
    power_of_two,
    spread,
    store,
)

BLOCK = 4 * LANES  # queries
ROWS = 4  # keys or channels that are summed together, in registers
KEYS = 64  # whose logits fit the first-level cache
BLOCKS_PER_TASK = 3


def forward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """(B, heads, ·, D) each, with D a multiple of `ROWS`. The result is float32."""
    (images, heads, count, depth), length = q.shape, k.shape[2]
    k, v = (F.pad(x, (0, 0, 0, -length % ROWS)).contiguous() for x in (k, v))
    if paired := q.dtype == torch.bfloat16:
        pairs = torch.stack([v[:, :, 0::2], v[:, :, 1::2]], -1).flatten(3)
        q, k, v = q.contiguous().view(torch.float32), k.view(torch.int32), pairs.view(torch.int32)
    out = torch.empty(images, count, heads, depth)  # tokens first, as the next layer reads them
    queries, keys, values, outputs = (x.contiguous().numpy() for x in (q, k, v, out))
    attend, step = _compiled(paired), BLOCKS_PER_TASK * BLOCK
    parts = math.ceil(count / step)

    def task(index: int) -> None:
        (image, head), first = divmod(index // parts, heads), index % parts * step
        own = queries[image, head, first : first + step], keys[image, head], values[image, head]
        attend(*own, outputs[image, first : first + step], head, length)

    run_tasks(task, images * heads * parts)
    return out.transpose(1, 2)


@cache
def _compiled(paired: bool) -> Any:
    """Each has a function of its own, and so an entry of its own in the cache."""

    def singles(q: ndarray, k: ndarray, v: ndarray, out: ndarray, head: int, length: int) -> None:
        _attend(q, k, v, out, head, length)

    def pairs(q: ndarray, k: ndarray, v: ndarray, out: ndarray, head: int, length: int) -> None:
        _attend(q, k, v, out, head, length)

    word, function = ("i4", pairs) if paired else ("f4", singles)
    return kernel(f"void(f4[:, ::1], {word}[:, ::1], {word}[:, ::1], f4[:, :, ::1], i8, i8)")(function)


@helper
def _two_to_the(x: Any) -> Any:
    """For x ≤ 0: a Taylor series about the nearest whole number."""
    x = larger(spread(-100), x)
    whole = nearest_whole(x)
    y = (x - whole) * math.log(2)
    series = ((((y * (1 / 720) + 1 / 120) * y + 1 / 24) * y + 1 / 6) * y + 0.5) * y + 1
    return (series * y + 1) * power_of_two(whole)


@helper
def _row(array: ndarray, row: int) -> Any:
    at = row * BLOCK
    return load(array, at), load(array, at + LANES), load(array, at + 2 * LANES), load(array, at + 3 * LANES)


@helper
def _plus(sums: Any, row: Any, factor: Any) -> Any:
    a, b = multiply_add(sums[0], row[0], factor), multiply_add(sums[1], row[1], factor)
    return a, b, multiply_add(sums[2], row[2], factor), multiply_add(sums[3], row[3], factor)


@helper
def _put(array: ndarray, row: int, sums: Any) -> None:
    for part in range(4):
        store(array, row * BLOCK + part * LANES, sums[part])


@helper
def _multiply(out: ndarray, matrix: ndarray, rows: ndarray, start: Any) -> None:
    """out (I, BLOCK) = out · `start`, a number for each query, + matrix (I, J) × rows (J, BLOCK)"""
    for i in range(0, len(matrix), ROWS):
        a, b, c, d = (
            _start(out, i, start),
            _start(out, i + 1, start),
            _start(out, i + 2, start),
            _start(out, i + 3, start),
        )
        for j in range(matrix.shape[1]):
            row = _row(rows, j)
            a, b = _plus(a, row, matrix[i, j]), _plus(b, row, matrix[i + 1, j])
            c, d = _plus(c, row, matrix[i + 2, j]), _plus(d, row, matrix[i + 3, j])
        _put(out, i, a)
        _put(out, i + 1, b)
        _put(out, i + 2, c)
        _put(out, i + 3, d)


@helper
def _start(array: ndarray, index: int, factors: ndarray) -> Any:
    row, by = _row(array, index), _row(factors, 0)
    return row[0] * by[0], row[1] * by[1], row[2] * by[2], row[3] * by[3]


@helper
def _exponentiate(
    logits: ndarray, keys: int, scale: float32, highest: ndarray, fading: ndarray, totals: ndarray
) -> None:
    """In place, less each query's highest logit so far. What was summed under a lower one must fade."""
    for lane in range(0, BLOCK, LANES):
        top = before = load(highest, lane)
        for key in range(keys):
            top = larger(top, load(logits, key * BLOCK + lane))
        factor = _two_to_the((before - top) * scale)
        total = load(totals, lane) * factor
        for key in range(keys):
            weight = _two_to_the((load(logits, key * BLOCK + lane) - top) * scale)
            store(logits, key * BLOCK + lane, weight)
            total += weight
        store(highest, lane, top)
        store(fading, lane, factor)
        store(totals, lane, total)


@helper
def _attend(queries: ndarray, keys: ndarray, values: ndarray, out: ndarray, head: int, length: int) -> None:
    """The softmax is taken over a few keys at a time, as in FlashAttention (arXiv 2205.14135)."""
    depth, in_a_word = out.shape[2], len(keys) // len(values)
    block, sums = aligned_zeros(depth * BLOCK), aligned_zeros(depth * BLOCK)
    weights, nothing = aligned_zeros(KEYS * BLOCK), aligned_zeros(BLOCK)
    highest, fading, totals = aligned_zeros(BLOCK), aligned_zeros(BLOCK), aligned_zeros(BLOCK)
    scale = float32(1 / (math.sqrt(depth) * math.log(2)))
    for first in range(0, len(queries), BLOCK):
        count = min(BLOCK, len(queries) - first)
        for query in range(count):
            for word in range(queries.shape[1]):
                block[word * BLOCK + query] = queries[first + query, word]
        sums[:], weights[:], totals[:], highest[:] = 0, 0, 0, -1e30
        for start in range(0, length, KEYS):
            _multiply(weights, keys[start : start + KEYS], block, nothing)
            _exponentiate(weights, min(KEYS, length - start), scale, highest, fading, totals)
            if in_a_word == 2:
                for pair in range(KEYS // 2):
                    for at in range(pair * BLOCK, (pair + 1) * BLOCK, LANES):
                        even = at + pair * BLOCK
                        store(weights, at, pairs_of(load(weights, even), load(weights, even + BLOCK)))
            _multiply(sums, values[start // in_a_word : (start + KEYS) // in_a_word].T, weights, fading)
        for query in range(count):
            for channel in range(depth):
                out[first + query, head, channel] = sums[channel * BLOCK + query] / totals[query]
