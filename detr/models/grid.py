"""Where each token lies. Tokens are all levels' cells, level after level, row after row."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detr.ops.sine import sine
from detr.structures.batch import Batch


def to_tokens(levels: Sequence[Tensor]) -> Tensor:
    """Levels (B, C, h, w) as (B, S, C)."""
    return torch.cat([level.flatten(2).transpose(1, 2) for level in levels], 1)


def unpadded_cells(batch: Batch, shape: tuple[int, int]) -> Tensor:
    """(B, h, w) float32: 1 where a level of this shape shows the image, 0 on its padding."""
    height, width = batch.images.shape[-2:]
    rows = torch.arange(height, device=batch.sizes.device) < batch.sizes[:, :1]
    columns = torch.arange(width, device=batch.sizes.device) < batch.sizes[:, 1:]
    # Nearest-neighbour resizing treats the two axes apart, so no full-size mask is needed.
    down = F.interpolate(rows.float()[:, None, :, None], size=(shape[0], 1))
    across = F.interpolate(columns.float()[:, None, None, :], size=(1, shape[1]))
    return (down * across)[:, 0]


def cell_positions(cells: Tensor, width: int, offset: float) -> Tensor:
    """(B, h·w, width): the sine embedding of each cell's position in the unpadded image, y then x."""
    down, across = cells.cumsum(1), cells.cumsum(2)
    y = (down - offset) / (down[:, -1, None] + 1e-6)
    x = (across - offset) / (across[:, :, -1, None] + 1e-6)
    # Nothing reads a padded cell's position, and it would be as large as 5e5.
    return sine(torch.stack([y, x], -1) * cells[..., None], width // 2).flatten(1, 2)


@dataclass
class Grid:
    shapes: list[tuple[int, int]]  # height and width of each level
    cells: list[Tensor]  # for each level, (B, h, w): see `unpadded_cells`
    padding: Tensor  # (B, S) bool
    ratios: Tensor  # (B, levels, 2): the unpadded share of each level, x and y
    cell_sizes: Tensor  # (levels, 2): 1/w and 1/h
    centres: Tensor  # (B, S, 2): x and y as fractions of the unpadded image

    @classmethod
    def of(cls, batch: Batch, levels: Sequence[Tensor], exact: bool = False) -> "Grid":
        """In the papers an image ends with its last unpadded cell. With `exact` it ends where its pixels do."""
        shapes = [(level.shape[-2], level.shape[-1]) for level in levels]
        cells = [unpadded_cells(batch, shape) for shape in shapes]
        ratios, cell_sizes, centres = [], [], []
        for (h, w), level in zip(shapes, cells, strict=True):
            columns, rows = level[:, 0].sum(1), level[:, :, 0].sum(1)  # (B,)
            if exact:
                rows, columns = (
                    batch.sizes[:, axis] * n / batch.images.shape[2 + axis] for axis, n in enumerate((h, w))
                )
            ratios.append(torch.stack([columns / w, rows / h], -1))
            cell_sizes.append(torch.cat([level.new_ones(1) / w, level.new_ones(1) / h]))
            x = (torch.arange(w, device=level.device) + 0.5) / columns[:, None, None]
            y = (torch.arange(h, device=level.device)[:, None] + 0.5) / rows[:, None, None]
            centres.append(torch.stack([x.expand_as(level), y.expand_as(level)], -1).flatten(1, 2))
        padding = torch.cat([level.flatten(1) for level in cells], 1) < 0.5
        return cls(
            shapes=shapes,
            cells=cells,
            padding=padding,
            ratios=torch.stack(ratios, 1),
            cell_sizes=torch.stack(cell_sizes),
            centres=torch.cat(centres, 1),
        )

    def token_sizes(self) -> Tensor:
        """(B, S, 2): the width and height of each token's cell, as fractions of the unpadded image."""
        sizes = (self.cell_sizes / self.ratios).unbind(1)
        return torch.cat(
            [size[:, None].expand(-1, h * w, -1) for size, (h, w) in zip(sizes, self.shapes, strict=True)], 1
        )

    def finest_cell(self) -> Tensor:
        """(B, 1, 2): the width and height of a cell of the finest level, as fractions of the unpadded image."""
        return (self.cell_sizes[0] / self.ratios[:, 0])[:, None]

    def least_sides(self) -> Tensor:
        """(B, 1, 2): what the sides of an empty or inverted box are taken to be."""
        return self.finest_cell() / 8

    def on_levels(self, references: Tensor) -> Tensor:
        """Points (B, N, 2) or boxes (B, N, 4) as fractions of each padded level: (B, N, levels, ·)."""
        ratios = self.ratios if references.shape[-1] == 2 else torch.cat([self.ratios, self.ratios], -1)
        return references[:, :, None] * ratios[:, None]
