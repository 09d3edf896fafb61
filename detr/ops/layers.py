"""The ordinary building blocks, with the paper's initial weights."""

import itertools
import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from detr.ops.attention import attention
from detr.ops.products import FeedForward, is_convolved, runs_on_cpu

_CACHED_VALUES = 2**21


def checkpointed(function: Callable, *inputs: Any, when: bool) -> Any:
    """`function(*inputs)`. With `when`, its activations are not kept, and backward computes them again."""
    if when and torch.is_grad_enabled():
        return checkpoint(function, *inputs, use_reentrant=False)
    return function(*inputs)


class TransformerLayer(nn.Module):
    """A module whose activations can be recomputed in backward. Subclasses define `compute`."""

    recompute = False
    compute: Any
    feedforward: nn.Module

    def forward(self, *inputs: Any) -> Any:
        return checkpointed(self.compute, *inputs, when=self.recompute)

    def _norm_and_feed_forward(self, norm: nn.Module, x: Tensor) -> Tensor:
        """y + FFN(y) for y = norm(x). Its hidden values are half of a layer's memory, and cheap for a GPU to redo."""

        def block(x: Tensor) -> Tensor:
            y = norm(x)
            return y + self.feedforward(y)

        saves_memory = self.training and x.requires_grad and not self.recompute and not runs_on_cpu(x)
        return checkpointed(block, x, when=saves_memory)


def take(tokens: Tensor, indices: Tensor) -> Tensor:
    """The rows of `tokens` (B, N, C) at `indices` (B, K, 1)."""
    return tokens.gather(1, indices.expand(-1, -1, tokens.shape[-1]))


def linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    """Linear layers of these widths, with ReLU between them."""

    def __init__(self, *widths: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(linear(a, b) for a, b in itertools.pairwise(widths))
        self.dropout = nn.Dropout(dropout)
        self._widest = max(widths)

    def forward(self, x: Tensor) -> Tensor:
        if not runs_on_cpu(x):
            return self._layers(x, torch.relu)
        # A few rows at a time, so that the hidden values are still in the cache when they are next read.
        rows = max(1, _CACHED_VALUES // self._widest)
        flat, first, last = x.flatten(0, -2), cast(nn.Linear, self.layers[0]), self.layers[-1]
        if (
            len(self.layers) == 2
            and not self.dropout.p
            and len(flat) > rows
            and is_convolved(x, first.weight)
        ):
            y = FeedForward.apply(flat, rows, first.weight, first.bias, last.weight, last.bias)
            return y.unflatten(0, x.shape[:-1])
        parts = [self._layers(part, torch.relu_) for part in flat.split(rows)]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).unflatten(0, x.shape[:-1])

    def _layers(self, x: Tensor, relu: Callable[[Tensor], Tensor]) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = self.dropout(relu(layer(x)))
        return last(x)


def class_head(width: int, classes: int) -> nn.Linear:
    head = nn.Linear(width, classes)
    nn.init.constant_(head.bias, -math.log(99))  # every score starts near 0.01
    return head


def box_head(width: int, outputs: int = 4) -> MLP:
    head = MLP(width, width, width, outputs)
    nn.init.zeros_(head.get_parameter("layers.2.weight"))  # every box starts as its reference
    return head


class Attention(nn.Module):
    """Ordinary multi-head attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # The gain makes the three as Xavier would make them in one (3·width, width) matrix.
        self.query, self.key, self.value = (linear(width, width, gain=0.5**0.5) for _ in range(3))
        self.output = linear(width, width)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, apart: int = 0
    ) -> Tensor:
        """query (B, I, C), key and value (B, J, C); `bias` (B, heads, I, J) is added to the scaled logits.

        In self-attention, the last `apart` tokens may be a set of their own, which the bias does not cover.
        """
        q, k, v = (
            x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for x in (self.query(query), self.key(key), self.value(value))
        )
        if not apart:
            return self.output(_attend(q, k, v, bias).flatten(2))
        (q, q_apart), (k, k_apart), (v, v_apart) = (
            x.split([x.shape[2] - apart, apart], 2) for x in (q, k, v)
        )
        attended = torch.cat([_attend(q, k, v, bias), _attend(q_apart, k_apart, v_apart, None)], 1)
        return self.output(attended.flatten(2))


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    """From (B, heads, ·, D) to (B, I, heads, D)."""
    if bias is not None and bias.requires_grad and runs_on_cpu(q):
        # Torch's fused kernel gives a bias no gradient, and its fallback makes more passes over the logits.
        q, k, bias = (x.flatten(0, 1) for x in (q, k, bias))
        logits = torch.baddbmm(bias, q, k.mT, alpha=q.shape[-1] ** -0.5)
        return (logits.softmax(-1).unflatten(0, v.shape[:2]) @ v).transpose(1, 2)
    return attention(q, k, v, bias).transpose(1, 2)


def conv_norm(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, activation: bool = False, groups: int = 1
) -> nn.Sequential:
    """A convolution, a batch norm and perhaps a ReLU, which an export folds into one operator."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    # As the maps are, or each step would copy the weights over and their gradients back.
    if kernel > 1 and groups == 1:
        convolution.weight.data = convolution.weight.data.contiguous(memory_format=torch.channels_last)
    return nn.Sequential(
        convolution, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if activation else [])
    )
