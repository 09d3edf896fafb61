"""timm's MobileNets, without the work that a detector has no use for."""

from typing import Any

import torch
from torch import Tensor

from detr.config import BackboneConfig
from detr.models.backbones.folding import fold_batch_norms
from detr.models.backbones.timm_maps import TimmBackbone


class MobileNetBackbone(TimmBackbone):
    """timm keeps the stages after the last map that is asked for, and would run them."""

    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__(config, pretrained)
        body: Any = self.body
        self._stages: list[int] = body.feature_info.get("stage")  # 0 is the stem
        body.blocks[self._stages[-1] :].requires_grad_(False)

    def freeze_norms(self) -> None:
        fold_batch_norms(self.body)
        super().freeze_norms()

    def forward(self, images: Tensor) -> list[Tensor]:
        body: Any = self.body
        if body.grad_checkpointing:
            return super().forward(images)
        maps = [body.act1(body.bn1(body.conv_stem(images.contiguous(memory_format=torch.channels_last))))]
        for stage in body.blocks[: self._stages[-1]]:
            maps.append(stage(maps[-1]))
        return [maps[stage] for stage in self._stages]
