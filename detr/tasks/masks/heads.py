"""The values of `model.mask_head`. Each gives a map of features at stride 4, and an embedding for each query."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.ops.layers import MLP, linear, take
from detr.structures.batch import Batch
from detr.structures.predictions import Outputs
from detr.tasks.masks.pending import MASK_STRIDE

if TYPE_CHECKING:
    from detr.models.grid import Grid

_CHANNELS = 32


@dataclass(frozen=True)
class MaskFactors:
    """A query's mask logits are the product of its embedding with the map of features. Nothing holds them all."""

    embeddings: Tensor  # (B, Q, C)
    features: Tensor  # (B, C, H/4, W/4), over the padded input
    unpadded: Tensor  # (B, 2): the share of that map that shows the image, x and y
    in_box: bool  # whether a mask is cut to its box

    def decoded(self, queries: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"mask_embeddings": take(self.embeddings, queries[..., None]), "mask_features": self.features}


class MaskHead(nn.Module):
    def __init__(self, in_box: bool) -> None:
        super().__init__()
        self.in_box = in_box

    def forward(self, outputs: Outputs, memory: Tensor, _: Tensor, grid: "Grid", batch: Batch) -> MaskFactors:
        assert outputs.content is not None
        (height, width), cells = grid.shapes[0], [side // MASK_STRIDE for side in batch.images.shape[2:]]
        finest = memory[:, : height * width].unflatten(1, (height, width))
        features = self.features(finest, batch.images, cells)
        unpadded = torch.stack([batch.sizes[:, 1] / cells[1], batch.sizes[:, 0] / cells[0]], 1) / MASK_STRIDE
        return MaskFactors(self.embeddings(outputs.content).float(), features.float(), unpadded, self.in_box)

    def features(self, finest: Tensor, images: Tensor, size: list[int]) -> Tensor:
        """From the finest level (B, h, w, C) to (B, channels, *size)."""
        raise NotImplementedError

    def embeddings(self, content: Tensor) -> Tensor:
        raise NotImplementedError


class LightMaskHead(MaskHead):
    """The memory says what is where, and two convolutions of the picture add the edges. As in YOLACT (arXiv
    1904.02689) a mask is cut to its box, so that the features need not tell far objects of one class apart."""

    def __init__(self, config: ModelConfig, in_box: bool) -> None:
        super().__init__(in_box)
        self.projection = linear(config.width, _CHANNELS)
        self.detail = nn.Sequential(
            nn.Conv2d(3, _CHANNELS // 2, 4, 2, 1), nn.ReLU(), nn.Conv2d(_CHANNELS // 2, _CHANNELS, 4, 2, 1)
        )
        self.fusion = nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1)
        self.embedding = MLP(config.width, config.width, _CHANNELS)

    def features(self, finest: Tensor, images: Tensor, size: list[int]) -> Tensor:
        meaning = F.interpolate(self.projection(finest).permute(0, 3, 1, 2), size, mode="bilinear")
        detail = self.detail(images.contiguous(memory_format=torch.channels_last))
        return meaning + self.fusion((meaning + detail).relu())

    def embeddings(self, content: Tensor) -> Tensor:
        return self.embedding(content) * _CHANNELS**-0.5


class DepthwiseBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.pointwise = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + F.gelu(self.pointwise(self.norm(self.depthwise(x).permute(0, 2, 3, 1)))).permute(
            0, 3, 1, 2
        )


class RfDetrMaskHead(MaskHead):
    """RF-DETR's (arXiv 2511.09554), with a block for each decoder layer. Its bias is a last, constant channel."""

    def __init__(self, config: ModelConfig, in_box: bool) -> None:
        super().__init__(in_box)
        width, hidden = config.width, 4 * config.width
        self.blocks = nn.Sequential(*(DepthwiseBlock(width) for _ in range(config.decoder_layers)))
        self.projection = nn.Conv2d(width, width, 1)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )
        self.embedding = nn.Linear(width, width)
        self.bias = nn.Parameter(torch.zeros(1))

    def features(self, finest: Tensor, images: Tensor, size: list[int]) -> Tensor:
        features = self.projection(
            self.blocks(F.interpolate(finest.permute(0, 3, 1, 2), size, mode="bilinear"))
        )
        return F.pad(features, (0, 0, 0, 0, 0, 1), value=1)

    def embeddings(self, content: Tensor) -> Tensor:
        embeddings = self.embedding(content + self.mlp(content))
        return torch.cat([embeddings, self.bias.expand(*embeddings.shape[:2], 1)], -1)


MASK_HEADS = {"light": LightMaskHead, "rf_detr": RfDetrMaskHead}
