"""Any timm model that gives feature maps at several strides."""

from typing import Any

import timm
import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from detr.config import BackboneConfig
from detr.errors import InputError
from detr.models.backbones.base import Backbone
from detr.models.backbones.folding import fold_batch_norms
from detr.models.backbones.timm_models import create


class TimmBackbone(Backbone):
    def __init__(
        self, config: BackboneConfig, pretrained: bool, name: str | None = None, **options: Any
    ) -> None:
        super().__init__()
        name = name or config.name
        if timm.models.is_model_in_modules(name, ["swin_transformer", "swin_transformer_v2"]):
            options.update(strict_img_size=False, always_partition=True)
        stages = _stages(name, config, options)
        body = create(name, config, pretrained, features_only=True, out_indices=stages, **options)
        self.body = body
        self.channels, self.strides = body.feature_info.channels(), body.feature_info.reduction()
        self.mean, self.std = body.pretrained_cfg["mean"], body.pretrained_cfg["std"]
        self._channels_come_last = getattr(body, "output_fmt", None) == "NHWC"
        self._is_plain = timm.models.is_model_in_modules(name, ["resnet", "hgnet"])  # whose layers we know
        self.may_have_unused_parameters = not self._is_plain
        for module in body.modules():
            # As the maps are, or each step would copy the weights over and their gradients back.
            if isinstance(module, nn.Conv2d) and min(module.weight.shape[1:]) > 1:
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
        frozen = [
            stage["module"] for stage in body.feature_info.info if stage["reduction"] <= config.frozen_stride
        ]
        if frozen:
            _freeze_through(body, frozen[-1])

    def freeze_norms(self) -> None:
        if self._is_plain:
            fold_batch_norms(self.body)
        super().freeze_norms()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images.contiguous(memory_format=torch.channels_last))
        return [x.permute(0, 3, 1, 2) for x in maps] if self._channels_come_last else maps


class FocalNetBackbone(TimmBackbone):
    """The authors' FocalNet-L: a normalised modulator, and a norm on each map that the next stage does not see."""

    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__(config, pretrained, "focalnet_large_fl4.ms_in22k", normalize_modulator=True)
        self.norms = nn.ModuleList(LayerNorm2d(channels, eps=1e-5) for channels in self.channels)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [norm(x) for norm, x in zip(self.norms, super().forward(images), strict=True)]


def _stages(name: str, config: BackboneConfig, options: dict[str, Any]) -> list[int]:
    """timm's indices of the maps to use. It drops the layers after the last."""
    if config.last_stride is None:
        return list(range(-config.maps, 0))
    with torch.device("meta"):
        strides = create(name, config, False, features_only=True, **options).feature_info.reduction()
    stages = [index for index, stride in enumerate(strides) if stride <= config.last_stride][-config.maps :]
    if len(stages) < config.maps:
        raise InputError(
            f"{name} has {len(stages)} maps up to stride {config.last_stride}. Lower model.backbone.maps, or raise "
            "model.backbone.last_stride."
        )
    return stages


def _freeze_through(body: nn.Module, last: str) -> None:
    """Freeze every module that is defined up to the end of `last`, which is timm's order of execution."""
    # timm's feature wrappers rename `stages.0` to `stages_0`, and may put `model.` before it.
    prefix = last.replace("_", ".") + "."
    modules = [
        (name.replace("_", ".").removeprefix("model.") + ".", module) for name, module in body.named_modules()
    ]
    end = max((index for index, (name, _) in enumerate(modules) if name.startswith(prefix)), default=-1)
    for _, module in modules[: end + 1]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
