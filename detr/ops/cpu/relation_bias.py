"""The relation bias on the CPU, one attending query at a time, so that its features stay in the cache.

The backward pass makes the features again. Every row has its own sums, so threads do not change the result.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import float32, int32, ndarray
from torch import Tensor

from detr.ops.cpu.runtime import helper, kernel, run_tasks
from detr.ops.cpu.vectors import LANES, aligned_zeros, load, nearest_whole, spread, store, total
from detr.ops.definitions.relation_bias import EPS, FEATURES, FREQUENCIES, size_embedding

INPUTS = 4 * FEATURES + 1  # the last is a constant 1, which the bias multiplies
BLOCK = 128  # attended queries whose features fit the first-level cache
GROUP = 4  # heads that are summed together, in registers
PAIRS_PER_TASK = 16384
_FREQUENCIES = np.array(FREQUENCIES, float32)


def forward(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = source.new_empty(len(source), len(bias), source.shape[1], target.shape[1])
    _run(source, target, weight, bias, out, np.empty((len(source), 0, 0, 0), float32))
    return out


def backward(
    grad: Tensor, source: Tensor, target: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    rows = np.zeros((*source.shape[:2], math.ceil(len(bias) / GROUP) * GROUP, INPUTS), float32)
    _run(source, target, weight, bias, grad, rows)
    summed = torch.from_numpy(rows.sum((0, 1), dtype=np.float64))[: len(bias)]
    return summed[:, :-1].float(), summed[:, -1].float()


def _run(source: Tensor, target: Tensor, weight: Tensor, bias: Tensor, pairs: Tensor, sums: ndarray) -> None:
    batch, _, height, width = pairs.shape
    sources = torch.cat([source, size_embedding(source)], -1).numpy()
    targets = (
        F.pad(torch.cat([target, size_embedding(target)], -1).mT, (0, -width % BLOCK)).contiguous().numpy()
    )
    matrix = F.pad(torch.cat([weight, bias[:, None]], 1), (0, 0, 0, -len(bias) % GROUP)).detach().numpy()
    images = pairs.detach().numpy()
    step = math.ceil(PAIRS_PER_TASK / width)

    def task(index: int) -> None:
        image, first = index % batch, index // batch * step
        _rows(
            sources[image],
            targets[image],
            matrix,
            images[image],
            sums[image],
            first,
            min(first + step, height),
        )

    run_tasks(task, batch * math.ceil(height / step))


@helper
def _log(x: float32) -> float32:
    """log x for x ≥ 1, in arithmetic that vectorises: x = m·2ⁿ with m near 1, and log m = 2·atanh(z)."""
    bits = float32(x).view(int32)
    n = int32(bits - int32(0x3F3504F3)) >> int32(23)  # the bits of √½
    m = int32(bits - int32(n << 23)).view(float32)
    z = (m - float32(1)) / (m + float32(1))
    zz = z * z
    series = float32(2 / 3) + zz * (float32(2 / 5) + zz * (float32(2 / 7) + zz * float32(2 / 9)))
    small = z * zz * series + float32(int32(n)) * float32(math.log(2) - 0.6875) + (z + z)
    return (
        float32(int32(n)) * float32(0.6875) + small if float32(0) < x < float32(np.inf) else float32(np.nan)
    )


@helper
def _sin_and_cos(angle: Any) -> tuple[Any, Any]:
    """Taylor series about the nearest multiple of π, which is taken off in parts so that none rounds."""
    turns = nearest_whole(angle * (1 / math.pi))
    x = angle - turns * 3.140625 - turns * 2.0**-10 - turns * (math.pi - 3.140625 - 2.0**-10)
    y = x * x
    sin = ((((y * (-1 / 39916800) + 1 / 362880) * y - 1 / 5040) * y + 1 / 120) * y - 1 / 6) * y + 1
    cos = (
        ((((y * (1 / 479001600) - 1 / 3628800) * y + 1 / 40320) * y - 1 / 720) * y + 1 / 24) * y - 0.5
    ) * y + 1
    odd = turns - nearest_whole(turns * 0.5) * 2
    sign = odd * odd * -2 + 1
    return sign * x * sin, sign * cos


@helper
def _fill_features(
    features: ndarray, source: ndarray, targets: ndarray, start: int, distances: ndarray
) -> None:
    """The (INPUTS, BLOCK) features of one box against the targets from `start` on."""
    width, embeddings = targets.shape[1], targets.reshape(-1)
    for axis in range(2):
        centre, side, others = source[axis], source[2 + axis] + float32(EPS), targets[axis, start:]
        for j in range(BLOCK):
            distances[j] = _log(abs(centre - others[j]) / side + float32(1))
        for k in range(FEATURES // 2):
            for j in range(0, BLOCK, LANES):
                sin, cos = _sin_and_cos(load(distances, j) * _FREQUENCIES[k])
                store(features, (axis * FEATURES + 2 * k) * BLOCK + j, sin)
                store(features, (axis * FEATURES + 2 * k + 1) * BLOCK + j, cos)
    for k in range(0, 2 * FEATURES, 2):  # the sine and cosine of a difference
        sin_a, cos_a = spread(source[4 + k]), spread(source[5 + k])
        for j in range(0, BLOCK, LANES):
            sin_b, cos_b = (
                load(embeddings, (4 + k) * width + start + j),
                load(embeddings, (5 + k) * width + start + j),
            )
            store(features, (2 * FEATURES + k) * BLOCK + j, sin_a * cos_b - cos_a * sin_b)
            store(features, (2 * FEATURES + k + 1) * BLOCK + j, cos_a * cos_b + sin_a * sin_b)


@helper
def _project(projected: ndarray, matrix: ndarray, features: ndarray) -> None:
    """projected (heads, BLOCK) = matrix (heads, INPUTS) × features (INPUTS, BLOCK)"""
    for head in range(0, len(matrix), GROUP):
        for j in range(0, BLOCK, LANES):
            a = b = c = d = spread(0)
            for k in range(INPUTS):
                feature = load(features, k * BLOCK + j)
                a += feature * matrix[head, k]
                b += feature * matrix[head + 1, k]
                c += feature * matrix[head + 2, k]
                d += feature * matrix[head + 3, k]
            for offset, vector in enumerate((a, b, c, d)):
                store(projected, (head + offset) * BLOCK + j, vector)


@helper
def _add_gradient(sums: ndarray, grad: ndarray, features: ndarray) -> None:
    """sums (heads, INPUTS) += grad (heads, BLOCK) × features (INPUTS, BLOCK) transposed"""
    for head in range(len(sums)):
        for k in range(INPUTS):
            vector = spread(0)
            for j in range(0, BLOCK, LANES):
                vector += load(grad, head * BLOCK + j) * load(features, k * BLOCK + j)
            sums[head, k] += total(vector)


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[:, :, ::1], f4[:, :, ::1], i8, i8)")
def _rows(
    sources: ndarray, targets: ndarray, matrix: ndarray, pairs: ndarray, sums: ndarray, first: int, stop: int
) -> None:
    """With no `sums`, write the bias to `pairs`. Otherwise read its gradient there, and sum the matrix's."""
    heads, _, width = pairs.shape
    features, projected = aligned_zeros(INPUTS * BLOCK), aligned_zeros(len(matrix) * BLOCK)
    distances = aligned_zeros(BLOCK)
    for j in range(BLOCK):
        features[(INPUTS - 1) * BLOCK + j] = 1
    for i in range(first, stop):
        for start in range(0, width, BLOCK):
            _fill_features(features, sources[i], targets, start, distances)
            _project(projected, matrix, features)
            count = min(BLOCK, width - start)
            for head in range(heads):
                row, linear = pairs[head, i, start:], projected[head * BLOCK :]
                if len(sums):
                    for j in range(count):
                        linear[j] = float32(0) if linear[j] <= 0 else row[j]
                    for j in range(count, BLOCK):
                        linear[j] = 0
                else:
                    for j in range(count):
                        row[j] = float32(0) if linear[j] <= 0 else linear[j]
            if len(sums):
                _add_gradient(sums[i], projected, features)
