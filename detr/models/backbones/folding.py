"""A frozen batch norm is an affine map, so it can scale its convolution's weights in place of every output."""

import itertools

import torch.nn.functional as F
from torch import Tensor, nn


class FoldedNorm(nn.BatchNorm2d):
    """Keeps its tensors under their usual names; the convolution before it applies them."""

    def forward(self, x: Tensor) -> Tensor:
        return x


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

    def forward(self, x: Tensor) -> Tensor:
        (norm,) = self._norm
        assert norm.running_var is not None and norm.running_mean is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - norm.running_mean * scale
        return F.conv2d(x, self.weight * scale[:, None, None, None], shift, *self._geometry)


def fold_batch_norms(network: nn.Module) -> None:
    """For a network in which a batch norm defined right after a convolution is applied right after it."""
    for parent in list(network.modules()):
        for (first, convolution), (second, norm) in itertools.pairwise(list(parent.named_children())):
            if type(convolution) is nn.Conv2d and convolution.bias is None and type(norm) is nn.BatchNorm2d:
                folded = FoldedNorm(norm.num_features, norm.eps)
                folded.load_state_dict(norm.state_dict())
                setattr(parent, first, FoldedConv(convolution, folded))
                setattr(parent, second, folded)
