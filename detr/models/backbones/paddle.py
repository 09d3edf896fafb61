"""HGNetv2 and ResNet-vd as D-FINE and RT-DETR have them from PaddlePaddle. Each differs from timm's in one place."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import BackboneConfig
from detr.models.backbones.timm_maps import TimmBackbone
from detr.ops.layers import conv_norm

HGNETS = {f"pp_hgnetv2_b{size}": f"hgnetv2_b{size}.ssld_stage2_ft_in1k" for size in range(7)}
VD_RESNETS = {f"resnet{depth}_vd": f"resnet{depth}d.ra2_in1k" for depth in (18, 34, 50, 101)}


class HGNetBackbone(TimmBackbone):
    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__(config, pretrained, HGNETS[config.name])
        self.body.stem = ZeroPaddedStem(self.body.get_submodule("stem"))


class ZeroPaddedStem(nn.Module):
    """The layers of timm's stem, with a pooling that sees the zeros around the map. timm's ignores them."""

    def __init__(self, stem: nn.Module) -> None:
        super().__init__()
        self.stem1, self.stem2a, self.stem2b, self.stem3, self.stem4 = (
            stem.get_submodule(f"stem{part}") for part in ("1", "2a", "2b", "3", "4")
        )

    def forward(self, images: Tensor) -> Tensor:
        padded = _one_larger(self.stem1(images))
        branches = F.max_pool2d(padded, 2, stride=1), self.stem2b(_one_larger(self.stem2a(padded)))
        return self.stem4(self.stem3(torch.cat(branches, 1)))


class VdResNetBackbone(TimmBackbone):
    """The first block always has a convolution on its shortcut. Where timm's has none, ours starts as the identity."""

    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__(config, pretrained, VD_RESNETS[config.name])
        block = self.body.get_submodule("layer1.0")
        if block.downsample is None:
            weight = block.get_parameter("conv1.weight")
            convolution, norm = conv_norm(len(weight), len(weight), 1)
            nn.init.dirac_(convolution.get_parameter("weight"))
            # In the places of timm's other shortcuts, which begin with a pooling.
            block.downsample = nn.Sequential(nn.Identity(), convolution, norm).requires_grad_(
                weight.requires_grad
            )


def _one_larger(x: Tensor) -> Tensor:
    return F.pad(x, (0, 1, 0, 1))
