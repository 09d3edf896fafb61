"""The authors' Swin-L. It is torchvision's, since timm's pads and shifts in another order."""

import re
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import SwinTransformer
from torchvision.models.swin_transformer import ShiftedWindowAttention, SwinTransformerBlock

from detr.config import BackboneConfig
from detr.models.backbones.base import Backbone
from detr.models.backbones.timm_models import create
from detr.ops.dispatch import is_exporting
from detr.ops.layers import checkpointed

_WIDTH = 192


class WindowAttention(ShiftedWindowAttention):
    """torchvision's does not shift along an axis that one window covers, and decides that in Python. An export
    would keep the decision for every size, so there it is arithmetic."""

    def forward(self, x: Tensor) -> Tensor:
        return self.for_any_size(x) if is_exporting() else super().forward(x)

    def for_any_size(self, x: Tensor) -> Tensor:
        (batch, height, width, channels), side = x.shape, self.window_size[0]
        down, across = (height + side - 1) // side, (width + side - 1) // side
        (rows, rows_back, low), (columns, columns_back, right) = (
            self._shift(height, down),
            self._shift(width, across),
        )

        def windows(cells: Tensor) -> Tensor:
            """(B, down·side, across·side, C) to (B, windows, side², C)."""
            cells = cells.reshape(-1, down, side, across, side, cells.shape[-1]).transpose(2, 3)
            return cells.reshape(-1, down * across, side * side, cells.shape[-1])

        x = windows(F.pad(x, (0, 0, 0, 1, 0, 1)).index_select(1, rows).index_select(2, columns))
        q, k, v = self.qkv(x).unflatten(-1, (3, self.num_heads, -1)).permute(3, 0, 1, 4, 2, 5)
        # Cells that the shift has wrapped around share a window with strangers.
        regions = windows((2 * low[:, None] + right)[None, :, :, None])
        mask = -100 * (regions - regions.mT).abs().clamp(max=1)[:, :, None]
        x = F.scaled_dot_product_attention(q, k, v, self.get_relative_position_bias() + mask)
        x = self.proj(x.transpose(2, 3).flatten(3)).reshape(batch, down, across, side, side, channels)
        x = x.transpose(2, 3).reshape(batch, down * side, across * side, channels)
        return x.index_select(1, rows_back).index_select(2, columns_back)

    def _shift(self, length: int, windows: int) -> tuple[Tensor, Tensor, Tensor]:
        """Along one axis: the cell at each shifted place, or `length` for padding; each cell's shifted place; and
        whether a place holds a wrapped cell."""
        padded = windows * self.window_size[0]
        shift = self.shift_size[0] * (torch.full((), windows) > 1)
        cells, places, period = (
            torch.arange(padded) + shift,
            torch.arange(length) - shift,
            torch.full((), padded),
        )
        wrapped = cells >= period
        return (cells - period * wrapped).clamp(max=length), places + period * (places < 0), wrapped.float()


class SwinBackbone(Backbone):
    def __init__(self, config: BackboneConfig, pretrained: bool) -> None:
        super().__init__()
        swin = SwinTransformer(
            patch_size=[4, 4],
            embed_dim=_WIDTH,
            depths=[2, 2, 18, 2],
            num_heads=[6, 12, 24, 48],
            window_size=[7, 7],
            stochastic_depth_prob=config.drop_path,
            block=partial(SwinTransformerBlock, attn_layer=WindowAttention),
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
            outputs.append(checkpointed(step, outputs[-1], when=self._recompute))
        return [x.permute(0, 3, 1, 2) for x in outputs[2::2][-len(self.channels) :]]


def _torchvision_name(name: str) -> str:
    name = re.sub(r"^layers\.(\d)\.blocks", lambda found: str(2 * int(found[1]) + 1), name)
    name = re.sub(r"^layers\.(\d)\.downsample", lambda found: str(2 * int(found[1])), name)
    name = name.replace("patch_embed.proj", "0.0").replace("patch_embed.norm", "0.2")
    return name.replace("mlp.fc1", "mlp.0").replace("mlp.fc2", "mlp.3")
