"""No encoder: a ViT has attended already."""

from collections.abc import Sequence

from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.grid import Grid, to_tokens


class NoEncoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()

    def forward(self, levels: Sequence[Tensor], grid: Grid) -> Tensor:
        return to_tokens(levels)
