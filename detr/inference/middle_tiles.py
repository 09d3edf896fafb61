"""`data.val_tiles`: validating on the middle of each large photo.

Photos differ more than the tiles of one, so a part of many tells more than all of a few.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detr.structures.detections import DetectionTable
from detr.structures.split import Split
from detr.structures.tiling import OVERLAP, Tiling


@dataclass(frozen=True)
class MiddleTiles(Tiling):
    """A block of a picture's usual tiles, so that seams and the pass over the whole picture are as they will be."""

    most: int = 4

    @classmethod
    def of(cls, tiling: Tiling, most: int) -> Self:
        return cls(tiling.side, tiling.whole_picture, most)

    def tiles(self, height: int, width: int) -> np.ndarray:
        every = super().tiles(height, width)
        grid = every.reshape(len(np.unique(every[:, 1])), -1, 4)
        rows = min(len(grid), max(math.isqrt(self.most), self.most // grid.shape[1]))
        columns = min(grid.shape[1], self.most // rows)
        top, left = (len(grid) - rows) // 2, (grid.shape[1] - columns) // 2
        return grid[top : top + rows, left : left + columns].reshape(-1, 4)

    def labels_of(self, split: Split) -> Split:
        """An object outside counts as a crowd does: finding it is neither right nor wrong."""
        outside = ~self._inside(split, split.box_images(), split.boxes)
        return replace(split, annotations=replace(split.annotations, crowd=split.crowd | outside))

    def detections_of(self, split: Split, found: DetectionTable) -> DetectionTable:
        return found[self._inside(split, found.images, found.boxes)]

    def _inside(self, split: Split, images: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Whether each box's centre lies in the block, and not so near its border that it could be cut."""
        regions = []
        for height, width in split.sizes.tolist():
            block = self.tiles(height, width)[[0, 0, -1, -1], range(4)]
            margins = np.where(block == (0, 0, width, height), -np.inf, OVERLAP / 2 * self.side)
            regions.append(block + margins * (1, 1, -1, -1))
        own, centres = np.array(regions)[images], boxes[:, :2] + boxes[:, 2:] / 2
        return ((centres >= own[:, :2]) & (centres < own[:, 2:])).all(1)
