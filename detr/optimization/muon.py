"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal.

Every direction of a layer then learns at about the same pace, which counts most in a short run. torch's own Muon
takes no convolutions, and always computes in bfloat16, which most CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS = 5
_A, _B, _C = 3.4445, -4.775, 2.0315  # of the quintic that drives every singular value towards 1


class MuonWithAdamW(torch.optim.AdamW):
    """The groups that have `"muon": True` follow Muon, and the others AdamW."""

    def __init__(self, groups: list[dict[str, Any]], precision: str) -> None:
        # With fp16 there is a gradient scaler, which would leave it to a fused optimizer to skip an overflowed step.
        super().__init__(groups, betas=(0.9, 0.99), **{"foreach" if precision == "fp16" else "fused": True})
        self._dtype = torch.bfloat16 if precision == "bf16" else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape: dict[torch.Size, list[Tensor]] = {}
            for parameter in group["params"] if group["muon"] else ():
                if parameter.grad is not None:
                    by_shape.setdefault(parameter.shape, []).append(parameter)
            for parameters in by_shape.values():
                self._update(parameters, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _update(self, parameters: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        """Of parameters of one shape."""
        # Input channels last, as a convolution's weights lie in memory. The columns' order does not matter.
        directions = torch.stack(
            [self._direction(each).movedim(1, -1).to(self._dtype) for each in parameters]
        )
        matrices = orthogonalised(directions.flatten(2))
        step = learning_rate * max(1, matrices.shape[1] / matrices.shape[2]) ** 0.5
        for parameter, update in zip(parameters, matrices.reshape(directions.shape), strict=True):
            parameter.mul_(1 - learning_rate * weight_decay).sub_(update.movedim(-1, 1), alpha=step)

    def _direction(self, parameter: Tensor) -> Tensor:
        """Nesterov's momentum. It takes the gradient away, so that AdamW passes over the parameter."""
        state, gradient, parameter.grad = self.state[parameter], parameter.grad, None
        assert gradient is not None
        if "momentum" not in state:
            state["momentum"] = torch.zeros_like(parameter)
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def orthogonalised(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with each matrix's singular values brought near 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    # Only single iterations bear being rounded to bf16, or to a GPU's TF32.
    at_once = _ITERATIONS if x.is_cpu and x.dtype == torch.float32 else 1
    for _ in range(_ITERATIONS // at_once):
        x = _product_of_factors(x @ x.mT, at_once) @ x
    return x


def _product_of_factors(gram: Tensor, iterations: int) -> Tensor:
    """An iteration multiplies X by a polynomial of `gram` = X·Xᵀ. That is smaller than X, so several iterations
    cost far less on it alone."""
    factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    factor.diagonal(dim1=1, dim2=2).add_(_A)
    return factor if iterations == 1 else _product_of_factors(factor @ gram @ factor, iterations - 1) @ factor
