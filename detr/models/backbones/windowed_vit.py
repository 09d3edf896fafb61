"""RF-DETR's backbone (arXiv 2511.09554): a plain ViT in which most blocks attend only within a window."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from detr.config import BackboneConfig
from detr.errors import InputError
from detr.models.backbones.base import Backbone
from detr.models.backbones.vit import is_plain_vit, plain_vit
from detr.ops.dispatch import is_exporting
from detr.ops.layers import checkpointed


class WindowedViTBackbone(Backbone):
    """Its one map joins the outputs of several blocks. Every window has its own copy of the class token."""

    body: Any
    pad_multiple: int
    may_have_unused_parameters = False

    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__()
        body = plain_vit(config, pretrained) if is_plain_vit(config.name) else None
        if body is None or body.num_prefix_tokens != 1 or body.no_embed_class or hasattr(body, "rope"):
            raise InputError(
                f"model.backbone.windows needs a plain ViT with one class token, which {config.name} is not. "
                "Name one such as facebook/dinov2-small, or set model.backbone.windows=0."
            )
        if max(config.vit_blocks) > len(body.blocks):
            raise InputError(f"{config.name} has {len(body.blocks)} blocks. Lower model.backbone.vit_blocks.")
        self._windows, self._side = config.windows, config.vit_positions
        self._outputs = set(config.vit_blocks)
        body.set_input_size(img_size=config.vit_patch * self._side, patch_size=config.vit_patch)
        body.prune_intermediate_layers([max(self._outputs) - 1])
        self.body = body.requires_grad_(config.frozen_stride < config.vit_patch)
        self.mean, self.std = body.pretrained_cfg["mean"], body.pretrained_cfg["std"]
        self.channels, self.strides = [body.embed_dim * len(self._outputs)], [config.vit_patch]
        self.pad_multiple = config.vit_patch * config.windows

    def depths(self) -> dict[str, int]:
        count = len(self.body.blocks)
        embeddings = dict.fromkeys(("body.patch_embed", "body.pos_embed", "body.cls_token"), count)
        return embeddings | {f"body.blocks.{block}": count - 1 - block for block in range(count)}

    def forward(self, images: Tensor) -> list[Tensor]:
        body, windows = self.body, self._windows
        size = [side + -side % self.pad_multiple for side in map(int, images.shape[-2:])]
        # A fixed size is not padded, and padding here would shift the map.
        if size != list(images.shape[-2:]):
            images = F.interpolate(images, size, mode="bilinear")
        patches = body.patch_embed.proj(images.contiguous(memory_format=torch.channels_last))
        patches = (patches + self._positions(patches)).permute(0, 2, 3, 1)  # (B, h, w, C)
        tiles = patches.unflatten(2, (windows, -1)).unflatten(1, (windows, -1)).transpose(2, 3)
        x = tiles.flatten(3, 4).flatten(0, 2)  # (B·windows², patches of a window, C)
        x = torch.cat([(body.cls_token + body.pos_embed[:, :1]).expand(x.shape[0], -1, -1).to(x.dtype), x], 1)

        outputs = []
        for before, block in enumerate(body.blocks):
            seen = x.reshape(images.shape[0], -1, body.embed_dim) if before in self._outputs else x
            x = checkpointed(block, seen, when=body.grad_checkpointing).reshape(x.shape)
            if before + 1 in self._outputs:
                outputs.append(body.norm(x[:, 1:]))
        joined = torch.cat(outputs, -1).reshape(*tiles.shape[:-1], -1).transpose(2, 3)
        return [joined.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)]

    def _positions(self, patches: Tensor) -> Tensor:
        """(1, C, h, w)"""
        table = self.body.pos_embed[:, 1:].unflatten(1, (self._side, self._side)).permute(0, 3, 1, 2)
        if not is_exporting() and table.shape[-2:] == patches.shape[-2:]:
            return table
        return F.interpolate(table, patches.shape[-2:], mode="bicubic", antialias=True)
