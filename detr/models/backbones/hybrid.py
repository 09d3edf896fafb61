"""A shallow convolutional network for edges, beside a vision transformer for meaning.

A self-supervised ViT tells classes apart after few examples, but its patches are too coarse for tight boxes.
The first stages of a convolutional network have that detail, and cost little.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import BackboneConfig
from detr.errors import InputError
from detr.models.backbones.base import Backbone
from detr.models.backbones.vit import is_plain_vit, plain_vit
from detr.ops.attention import fast_attention
from detr.ops.layers import conv_norm
from detr.structures.batch import CONTEXT_STRIDE, Batch, context_cells
from detr.structures.roles import Role


class Context(nn.Module):
    """The outputs of some of a ViT's blocks, each normalised, as one map (B, C, H/16, W/16)."""

    gain: Tensor
    shift: Tensor

    def __init__(self, config: BackboneConfig, pretrained: bool, detail: Backbone) -> None:
        super().__init__()
        name = str(config.context)
        if not is_plain_vit(name):
            raise InputError(
                f"model.backbone.context={name} is no plain ViT. Name one, such as facebook/dinov2-small."
            )
        self.vit = plain_vit(
            BackboneConfig(name=name, weights=config.context_weights), pretrained, key="context"
        )
        if max(config.context_blocks) > len(self.vit.blocks):
            raise InputError(
                f"{name} has {len(self.vit.blocks)} blocks. Lower model.backbone.context_blocks."
            )
        self.vit.prune_intermediate_layers([max(config.context_blocks) - 1], prune_norm=True)
        self._blocks, self._pixels_a_patch = sorted(set(config.context_blocks)), config.context_patch
        self.channels = self.vit.embed_dim * len(self._blocks)

        # The input is normalised for the convolutional network.
        own = self.vit.pretrained_cfg
        mean, std, own_mean, own_std = (
            torch.tensor(values)[:, None, None]
            for values in (detail.mean, detail.std, own["mean"], own["std"])
        )
        self.register_buffer("gain", std / own_std, persistent=False)
        self.register_buffer("shift", (mean - own_mean) / own_std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        patches = [(side + self._pixels_a_patch - 1) // self._pixels_a_patch for side in (height, width)]
        size = [count * side for count, side in zip(patches, self.vit.patch_embed.patch_size, strict=True)]
        images = F.interpolate(images, size, mode="bilinear") * self.gain + self.shift
        with fast_attention(images):
            maps = self.vit.forward_intermediates(
                images, [block - 1 for block in self._blocks], intermediates_only=True
            )
        tokens = [F.layer_norm(x.permute(0, 2, 3, 1), [self.vit.embed_dim]) for x in maps]
        features = torch.cat(tokens, -1).permute(0, 3, 1, 2)
        if self._pixels_a_patch == CONTEXT_STRIDE:
            return features
        return F.interpolate(features, [context_cells(height), context_cells(width)], mode="bilinear")


class HybridBackbone(Backbone):
    """The maps of `detail` up to stride 16, where the context joins them."""

    roles: ClassVar = {"body": Role.PRETRAINED, "context": Role.CONTEXT}

    def __init__(self, config: BackboneConfig, pretrained: bool, detail: Backbone) -> None:
        super().__init__()
        if detail.strides[-1] not in (CONTEXT_STRIDE // 2, CONTEXT_STRIDE):
            raise InputError(
                "model.backbone.context needs model.backbone.last_stride=8 or 16. Set one of those."
            )
        self.body, self.mean, self.std = detail, detail.mean, detail.std
        self.context: Context = Context(config, pretrained, detail).requires_grad_(not config.freeze_context)
        self.may_have_unused_parameters = detail.may_have_unused_parameters or not config.freeze_context
        self.channels, self.strides = list(detail.channels), list(detail.strides)
        self.dropout = nn.Dropout2d(config.context_dropout)
        self.down = None
        if self.strides[-1] < CONTEXT_STRIDE:
            self.down = conv_norm(self.channels[-1], self.channels[-1], stride=2, activation=True)
            self.channels.append(self.channels[-1])
            self.strides.append(CONTEXT_STRIDE)
        self.channels[-1] += self.context.channels

    def maps_of(self, batch: Batch) -> list[Tensor]:
        return self(batch.images, batch.context)

    def forward(self, images: Tensor, context: Tensor | None = None) -> list[Tensor]:
        maps = list(self.body(images))
        if self.down:
            maps.append(self.down(maps[-1]))
        context = self.dropout(self.context(images) if context is None else context)
        return [*maps[:-1], torch.cat([maps[-1], context.to(maps[-1].dtype)], 1)]

    def freeze_norms(self) -> None:
        self.body.freeze_norms()  # type: ignore[operator]

    def recompute_activations(self) -> None:
        self.body.recompute_activations()  # type: ignore[operator]
        self.context.vit.set_grad_checkpointing(True)
