"""A user's own backbone, named by its import path."""

import pkgutil
import re

import torch
from torch import Tensor

from detr.config import BackboneConfig
from detr.errors import InputError
from detr.io.events import log
from detr.models.backbones.base import Backbone

_TRIAL_SIDE = 128


def is_import_path(name: str) -> bool:
    return re.fullmatch(r"[\w.]+:[\w.]+", name) is not None


class OwnBackbone(Backbone):
    """`function(pretrained: bool)` returns a module that gives a list of (B, C, h, w) maps, finest first."""

    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__()
        try:
            function = pkgutil.resolve_name(config.name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"The backbone {config.name} cannot be imported ({error}). Put its folder on PYTHONPATH."
            ) from error
        self.body = function(pretrained=pretrained)
        self.mean, self.std = getattr(self.body, "mean", self.mean), getattr(self.body, "std", self.std)
        with torch.no_grad():
            maps = self.body.eval()(torch.zeros(1, 3, _TRIAL_SIDE, _TRIAL_SIDE))
        if not isinstance(maps, list | tuple) or len(maps) < config.maps:
            raise InputError(
                f"The backbone {config.name} must return a list of at least {config.maps} maps. "
                "Change it, or model.backbone.maps."
            )
        self.body.train()
        self.channels = [x.shape[1] for x in maps[-config.maps :]]
        self.strides = [round(_TRIAL_SIDE / x.shape[-1]) for x in maps[-config.maps :]]
        if config.frozen_stride > BackboneConfig().frozen_stride:
            log.warning(
                "model.backbone.frozen_stride has no effect on your own backbone. Name its layers in train.freeze."
            )

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(self.body(images)[-len(self.channels) :])
