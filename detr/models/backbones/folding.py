"""A frozen batch norm is an affine map, so it can scale its convolution's weights in place of every output."""

import itertools

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

_NORMS = (nn.BatchNorm2d, BatchNormAct2d)


class FoldedNorm(nn.BatchNorm2d):
    """Keeps its tensors under their usual names; the convolution before it applies them."""

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__(norm.num_features, norm.eps)
        self.activation = nn.Sequential(*norm.children())  # timm's norms may hold theirs
        self.load_state_dict(norm.state_dict())

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x)


class FoldedConv(nn.Module):
    def __init__(self, convolution: nn.Conv2d, norm: FoldedNorm) -> None:
        super().__init__()
        self.weight = convolution.weight
        self._geometry: tuple = (
            convolution.stride,
            convolution.padding,
            convolution.dilation,
            convolution.groups,
        )
        self._norm = (norm,)  # in a tuple, so that it is not registered a second time
        self._kept: tuple | None = None  # where the folded tensors lay, and the result
        self.register_load_state_dict_post_hook(FoldedConv._forget)

    def forward(self, x: Tensor) -> Tensor:
        scale, shift, weight = (
            self._frozen_part() if self.training and torch.is_grad_enabled() else self._fold()
        )
        return F.conv2d(x, self.weight * scale if weight is None else weight, shift, *self._geometry)

    def _frozen_part(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """`_fold`, which training repeats only after its tensors were loaded or moved."""
        (norm,) = self._norm
        tensors = [*norm.parameters(), *norm.buffers(), *([] if self.weight.requires_grad else [self.weight])]
        if any(each.requires_grad for each in tensors):
            return self._fold()
        state = [each.data_ptr() for each in tensors]
        if self._kept is None or self._kept[0] != state:
            self._kept = state, self._fold()
        return self._kept[1]

    def _forget(self, _: object) -> None:
        self._kept = None

    def _fold(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The norm's scale and shift; and the scaled weight, unless that trains."""
        (norm,) = self._norm
        assert norm.running_var is not None and norm.running_mean is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - norm.running_mean * scale
        scale = scale[:, None, None, None]
        return scale, shift, None if self.weight.requires_grad else self.weight * scale


def fold_batch_norms(network: nn.Module) -> None:
    """For a network in which a batch norm defined right after a convolution is applied right after it."""
    for parent in list(network.modules()):
        for (first, convolution), (second, norm) in itertools.pairwise(list(parent.named_children())):
            if type(convolution) is nn.Conv2d and convolution.bias is None and type(norm) in _NORMS:
                folded = FoldedNorm(norm)  # type: ignore[arg-type]
                setattr(parent, first, FoldedConv(convolution, folded))
                setattr(parent, second, folded)
