"""A plain vision transformer, whose one map becomes a simple pyramid (as in ViTDet, arXiv 2203.16527)."""

from typing import Any

import timm
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import BackboneConfig
from detr.models.backbones import dinov2
from detr.models.backbones.base import Backbone
from detr.models.backbones.timm_models import create

_STRIDE = 16


def is_plain_vit(name: str) -> bool:
    return name in dinov2.TIMM_NAMES or timm.models.is_model_in_modules(
        name, ["vision_transformer", "deit", "eva"]
    )


def plain_vit(config: BackboneConfig, pretrained: bool, key: str = "name") -> Any:
    """timm's model, for any input size and without its head. `key` is the config key that named it."""
    name = dinov2.TIMM_NAMES.get(config.name, config.name)
    vit = create(name, config, pretrained and name == config.name, key, dynamic_img_size=True, num_classes=0)
    if pretrained and name != config.name:
        dinov2.load_published(vit, config, key)
    return vit


class ViTBackbone(Backbone):
    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__()
        body = plain_vit(config, pretrained)
        self.body, self._patch = body, body.patch_embed.patch_size
        self.mean, self.std = body.pretrained_cfg["mean"], body.pretrained_cfg["std"]
        width = body.embed_dim
        pyramid = [
            nn.Sequential(_doubling(width), nn.GELU(), _doubling(width // 2)),
            _doubling(width),
            nn.Identity(),
            nn.MaxPool2d(2, ceil_mode=True),
        ]
        self.pyramid = nn.ModuleList(pyramid[-config.maps :])
        self.channels = [width // 4, width // 2, width, width][-config.maps :]
        self.strides = [4, 8, 16, 32][-config.maps :]
        # Every layer of a plain ViT works at one stride, so all of them are frozen or none.
        body.requires_grad_(config.frozen_stride < _STRIDE)

    def forward(self, images: Tensor) -> list[Tensor]:
        # Resized to one patch for every 16 pixels: padding to whole patches would shift the map off the image.
        height, width = (
            (side + _STRIDE - 1) // _STRIDE * patch
            for side, patch in zip(images.shape[-2:], self._patch, strict=True)
        )
        images = F.interpolate(images, (height, width), mode="bilinear")
        (last,) = self.body.forward_intermediates(images, 1, norm=True, intermediates_only=True)  # type: ignore[operator]
        return [level(last) for level in self.pyramid]


def _doubling(width: int) -> nn.Module:
    return nn.ConvTranspose2d(width, width // 2, 2, 2)
