"""Backbones: each maps normalised images to a list of feature maps, finest first."""

from torch import nn

from detr.config import BackboneConfig
from detr.errors import InputError
from detr.models.backbones.base import Backbone
from detr.models.backbones.hybrid import HybridBackbone
from detr.models.backbones.mobilenet import MobileNetBackbone
from detr.models.backbones.own import OwnBackbone, is_import_path
from detr.models.backbones.paddle import HGNETS, VD_RESNETS, HGNetBackbone, VdResNetBackbone
from detr.models.backbones.swin import SwinBackbone
from detr.models.backbones.timm_maps import FocalNetBackbone, TimmBackbone
from detr.models.backbones.vit import ViTBackbone, is_plain_vit
from detr.models.backbones.windowed_vit import WindowedViTBackbone

__all__ = ["Backbone", "build_backbone"]


def build_backbone(config: BackboneConfig, pretrained: bool) -> Backbone:
    backbone: Backbone
    if is_import_path(config.name):
        backbone = OwnBackbone(config, pretrained)
    elif config.name == "swin_l":
        backbone = SwinBackbone(config, pretrained)
    elif config.name == "focalnet_l":
        backbone = FocalNetBackbone(config, pretrained)
    elif config.name in HGNETS:
        backbone = HGNetBackbone(config, pretrained)
    elif config.name in VD_RESNETS:
        backbone = VdResNetBackbone(config, pretrained)
    elif config.windows:
        backbone = WindowedViTBackbone(config, pretrained)
    elif is_plain_vit(config.name):
        backbone = ViTBackbone(config, pretrained)
    elif config.name.startswith(("mobilenetv3_", "mobilenetv4_")):
        backbone = MobileNetBackbone(config, pretrained)
    else:
        backbone = TimmBackbone(config, pretrained)
    if config.last_stride and backbone.strides[-1] > config.last_stride:
        raise InputError(f"{config.name} cannot be cut short. Set model.backbone.last_stride=null.")
    if config.freeze_depthwise:
        for module in backbone.body.modules():
            if isinstance(module, nn.Conv2d) and module.groups > 1:
                module.requires_grad_(False)
    if config.context:
        backbone = HybridBackbone(config, pretrained, detail=backbone)
    if config.freeze_norm:
        backbone.freeze_norms()
    return backbone
