"""The authors' Swin-L. It is torchvision's, since timm's pads and shifts in another order."""

import re

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torchvision.models import SwinTransformer

from detr.config import BackboneConfig
from detr.models.backbones.base import Backbone
from detr.models.backbones.timm_models import create

_WIDTH = 192


class SwinBackbone(Backbone):
    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__()
        swin = SwinTransformer(
            [4, 4], _WIDTH, [2, 2, 18, 2], [6, 12, 24, 48], [7, 7], stochastic_depth_prob=config.drop_path
        )
        # Each of the four stages is two steps: an embedding or a merging of patches, then the blocks.
        self.body: nn.Sequential = swin.features
        self.channels = [_WIDTH * 2**stage for stage in range(4)][-config.maps :]
        self.strides = [4, 8, 16, 32][-config.maps :]
        self._recompute = False
        if pretrained:  # torchvision publishes no Swin-L
            published = create("swin_large_patch4_window7_224.ms_in22k", config, pretrained).state_dict()
            renamed = {_torchvision_name(name): tensor for name, tensor in published.items()}
            self.body.load_state_dict(
                {
                    name: own if name.endswith("_index") else renamed[name]
                    for name, own in self.body.state_dict().items()
                }
            )
        for step, module in enumerate(self.body):
            module.requires_grad_(4 * 2 ** (step // 2) > config.frozen_stride)

    def recompute_activations(self) -> None:
        self._recompute = True

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = [images]
        for step in self.body:
            recompute = self._recompute and torch.is_grad_enabled()
            outputs.append(
                checkpoint(step, outputs[-1], use_reentrant=False) if recompute else step(outputs[-1])
            )
        return [x.permute(0, 3, 1, 2) for x in outputs[2::2][-len(self.channels) :]]


def _torchvision_name(name: str) -> str:
    name = re.sub(r"^layers\.(\d)\.blocks", lambda found: str(2 * int(found[1]) + 1), name)
    name = re.sub(r"^layers\.(\d)\.downsample", lambda found: str(2 * int(found[1])), name)
    name = name.replace("patch_embed.proj", "0.0").replace("patch_embed.norm", "0.2")
    return name.replace("mlp.fc1", "mlp.0").replace("mlp.fc2", "mlp.3")
