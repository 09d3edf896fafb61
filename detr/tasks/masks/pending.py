"""Masks that are computed only when something asks for them: after thresholds, joining tiles and NMS."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pycocotools.mask import merge

from detr.structures.instances import Instances, object_array
from detr.tasks.interface import Window
from detr.tasks.masks.found import FoundMasks
from detr.tasks.masks.rle import Rle, rle_of_patch

MASK_STRIDE = 4  # input pixels for each cell of the features


@dataclass(frozen=True, eq=False)
class PendingMasks(Instances):
    masks: np.ndarray  # (n,) of `PendingMask` and `JoinedMask`

    @classmethod
    def of(cls, embeddings: np.ndarray, features: np.ndarray, regions: np.ndarray, window: Window) -> Self:
        pairs = zip(embeddings, regions, strict=True)
        return cls(object_array([PendingMask(own, features, region, window) for own, region in pairs]))

    def merged(self, pieces: Sequence[np.ndarray]) -> Self:
        masks = [self.masks[rows[0]] if len(rows) == 1 else JoinedMask(self.masks[rows]) for rows in pieces]
        return type(self)(object_array(masks))

    def computed(self) -> FoundMasks:
        return FoundMasks.of([mask.rle() for mask in self.masks])


@dataclass(frozen=True, eq=False)
class PendingMask:
    """One detection's mask on one window of a picture."""

    embedding: np.ndarray  # (C,)
    features: np.ndarray  # (C, h, w), shared by all on the window
    region: np.ndarray  # (4,) the corners within which it lies, in the window's pixels
    window: Window
    _computed: list[Rle] = field(default_factory=list)  # validation asks for it once for each setting of NMS

    def rle(self) -> Rle:
        if not self._computed:
            # The pixels whose centres are in the region.
            left, top, right, bottom = np.ceil(self.region - 0.5).astype(int).tolist()
            corner = self.window.origin[1] + top, self.window.origin[0] + left
            columns, rows = range(left, right), range(top, bottom)
            patch = self._logits(columns, rows) > 0 if columns and rows else np.zeros((0, 0), bool)
            self._computed.append(rle_of_patch(patch, corner, self.window.picture_size))
        return self._computed[0]

    def _logits(self, columns: range, rows: range) -> np.ndarray:
        """At these pixels, by bilinear interpolation between the cells that they touch."""
        cells_a_pixel = np.divide(self.window.input_size, self.window.size)[::-1] / MASK_STRIDE
        (across, x), (down, y) = (
            _interpolation(pixels, cells_a_pixel[axis], self.features.shape[2 - axis])
            for axis, pixels in enumerate((columns, rows))
        )
        return down @ np.einsum("c,cyx->yx", self.embedding, self.features[:, y, x]) @ across.T


@dataclass(frozen=True, eq=False)
class JoinedMask:
    """Of an object whose pieces were found on several tiles."""

    pieces: np.ndarray

    def rle(self) -> Rle:
        return merge([piece.rle() for piece in self.pieces])


def _interpolation(pixels: range, cells_a_pixel: float, cells: int) -> tuple[np.ndarray, slice]:
    """Along one axis: the weights (pixels, touched cells), and those cells."""
    places = ((np.array(pixels) + 0.5) * cells_a_pixel - 0.5).clip(0, cells - 1)
    touched = np.arange(int(places[0]), int(np.ceil(places[-1])) + 1)
    weights = (1 - np.abs(places[:, None] - touched)).clip(0).astype(np.float32)
    return weights, slice(touched[0], touched[-1] + 1)
