"""Masks that are computed only when something asks for them: after thresholds, joining tiles and NMS."""

from dataclasses import dataclass, field, replace

import numpy as np
from pycocotools.mask import merge

from detr.structures.detections import Detections, object_array
from detr.structures.rle import Rle, rle_of_patch


@dataclass(frozen=True, eq=False)
class PendingMask:
    """One detection's mask on one window of a picture."""

    embedding: np.ndarray  # (C,)
    features: np.ndarray  # (C, h, w), shared by all on the window
    cells_a_pixel: np.ndarray  # (2,) x and y
    region: np.ndarray  # (4,) the corners within which it lies, in the window's pixels
    origin: tuple[int, int]  # the window's left and top in the picture
    size: tuple[int, int]  # the picture's height and width
    _computed: list[Rle] = field(default_factory=list)  # validation asks for it once for each setting of NMS

    def rle(self) -> Rle:
        if not self._computed:
            # The pixels whose centres are in the region.
            left, top, right, bottom = np.ceil(self.region - 0.5).astype(int).tolist()
            corner = self.origin[1] + top, self.origin[0] + left
            columns, rows = range(left, right), range(top, bottom)
            patch = self._logits(columns, rows) > 0 if columns and rows else np.zeros((0, 0), bool)
            self._computed.append(rle_of_patch(patch, corner, self.size))
        return self._computed[0]

    def _logits(self, columns: range, rows: range) -> np.ndarray:
        """At these pixels, by bilinear interpolation between the cells that they touch."""
        (across, x), (down, y) = (
            _interpolation(pixels, self.cells_a_pixel[axis], self.features.shape[2 - axis])
            for axis, pixels in enumerate((columns, rows))
        )
        return down @ np.einsum("c,cyx->yx", self.embedding, self.features[:, y, x]) @ across.T


@dataclass(frozen=True, eq=False)
class JoinedMask:
    """Of an object whose pieces were found on several tiles."""

    pieces: np.ndarray

    def rle(self) -> Rle:
        return merge([piece.rle() for piece in self.pieces])


def with_computed_masks(found: Detections) -> Detections:
    if found._rles is None:
        return found
    return replace(found, _rles=object_array([mask.rle() for mask in found._rles]))


def without_masks(found: Detections) -> Detections:
    return replace(found, _rles=None)


def _interpolation(pixels: range, cells_a_pixel: float, cells: int) -> tuple[np.ndarray, slice]:
    """Along one axis: the weights (pixels, touched cells), and those cells."""
    places = ((np.array(pixels) + 0.5) * cells_a_pixel - 0.5).clip(0, cells - 1)
    touched = np.arange(int(places[0]), int(np.ceil(places[-1])) + 1)
    weights = (1 - np.abs(places[:, None] - touched)).clip(0).astype(np.float32)
    return weights, slice(touched[0], touched[-1] + 1)
