"""How a model looks at a picture that is too large for one pass."""

import math
from dataclasses import dataclass

import numpy as np

from detr.structures.resize import Resize

SMALLEST_TILE = 32
OVERLAP = 0.2  # the least share of a tile that its neighbour sees too


@dataclass(frozen=True)
class Tiling:
    side: int  # in the picture's own pixels
    whole_picture: bool = True  # one more pass looks at all of it, for the objects that no tile holds

    @property
    def stride(self) -> float:
        """The most by which one tile follows another."""
        return self.side * (1 - OVERLAP)

    def tiles(self, height: int, width: int) -> np.ndarray:
        """(T, 4) corners of overlapping tiles that cover the picture."""
        rows, columns = self._spans(height), self._spans(width)
        return np.array([(left, top, right, bottom) for top, bottom in rows for left, right in columns])

    def windows(self, height: int, width: int) -> np.ndarray:
        """(V, 4) corners of all that the model looks at. The whole picture, if it is among them, is first."""
        tiles = self.tiles(height, width)
        return np.vstack([(0, 0, width, height), tiles]) if self.whole_picture and len(tiles) > 1 else tiles

    def _spans(self, length: int) -> list[tuple[int, int]]:
        count = 1 + max(0, math.ceil((length - self.side) / self.stride))
        starts = np.linspace(0, max(0, length - self.side), count).round().astype(int)
        return [(start, min(start + self.side, length)) for start in starts]


@dataclass(frozen=True)
class InputScale:
    """The size of a whole picture at the scale at which the model sees it, tile by tile or at once."""

    resize: Resize
    tile: int | None = None

    def __call__(self, height: int, width: int) -> tuple[int, int]:
        if self.tile is None:
            return self.resize(height, width)
        part = min(height, self.tile), min(width, self.tile)
        resized = self.resize(*part)
        return max(1, height * resized[0] // part[0]), max(1, width * resized[1] // part[1])
