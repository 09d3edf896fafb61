"""Computing a frozen ViT's features once for each image, and cutting every sample's from those.

The ViT costs several times the rest of a step. Its features of a mirrored, turned, cropped or slightly zoomed image
are close to its features moved likewise, so the first epoch pays for all.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from accelerate.utils import gather_object
from torch import Tensor

from detr.config import Config
from detr.data.box_sizes import input_sizes
from detr.data.preprocessing import normalise, pad_batch, resize
from detr.runtime.precision import autocast
from detr.structures.batch import CONTEXT_STRIDE, Batch, context_cells
from detr.structures.split import Split
from detr.structures.tiling import InputScale
from detr.weights.trained import TrainedModel

_BYTES_A_VALUE = 2


def caches_context(config: Config) -> bool:
    """It needs samples that are plain views of one image, at about its scale in evaluation."""
    backbone, data = config.model.backbone, config.data
    return bool(
        backbone.context
        and backbone.freeze_context
        and data.cache_gb
        and data.preset in ("basic", "hflip", "crops")
        and data.collate in ("pad", "fixed")
        and not (data.tile or data.albumentations or data.transforms)
    )


def context_bytes(split: Split, scale: InputScale, channels: int) -> float:
    """At most this much is needed for the features of all images."""
    cells = np.ceil(input_sizes(split, scale) / CONTEXT_STRIDE) + 1  # one more for the padding
    return float(cells.prod(1).sum()) * channels * _BYTES_A_VALUE


class ContextCache:
    """Features that do not fit into `budget` bytes are computed again when needed, with the same result."""

    def __init__(self, model: TrainedModel, split: Split, budget: float, precision: str) -> None:
        self._context = model.module.get_submodule("backbone.context")
        self._preprocessing, self._split, self._precision = model.preprocessing, split, precision
        channels: int = self._context.channels  # type: ignore[assignment]
        needed = context_bytes(split, InputScale(model.preprocessing.resize), channels)
        self.bytes, self.room = min(budget, needed), budget / needed  # times the split
        self._free, self._is_full = self.bytes, False
        self._kept: dict[int, Tensor] = {}  # (h, w, C) float16, on the host

    def __call__(self, batch: Batch) -> Batch:
        """The batch with its context."""
        device, padded = batch.images.device, batch.images.shape[2:]
        rows = zip(
            self.of_images(batch.indices, device),
            batch.indices,
            batch.views,
            batch.sizes.tolist(),
            strict=True,
        )
        maps = [
            self.view(features, index, device, view, size, padded) for features, index, view, size in rows
        ]
        return replace(batch, context=torch.stack(maps).permute(0, 3, 1, 2))

    def of_images(self, indices: Sequence[int], device: torch.device) -> list[Tensor]:
        """All processes call this together, and share what they compute."""
        new = {index: self.features(index, device) for index in indices if index not in self._kept}
        if not self._is_full:
            for index, features in gather_object(list(new.items())):
                self._keep(index, features)
        return [new[index] if index in new else self._kept[index] for index in indices]

    def is_filling(self, images: int) -> bool:
        """With the first so many of the split."""
        return not self._is_full and len(self._kept) < images

    @torch.no_grad()
    def features(self, index: int, device: torch.device) -> Tensor:
        """Of the whole image, padded, as evaluation would compute them."""
        size = self._preprocessing.resized(*self._split.sizes[index].tolist())
        batch = pad_batch([resize(self._split.picture(index), size)], self._preprocessing.padded(*size))
        images = normalise(batch.to(device), self._preprocessing).images
        with autocast(device, self._precision):
            features = self._context(images)
        return features[0].permute(1, 2, 0).to("cpu", torch.float16).contiguous()

    def _keep(self, index: int, features: Tensor) -> None:
        fits = features.nbytes <= self._free
        if fits and index not in self._kept:
            self._kept[index], self._free = features, self._free - features.nbytes
        self._is_full |= not fits or len(self._kept) == len(self._split)

    def view(
        self,
        features: Tensor,
        index: int,
        device: torch.device,
        view: Sequence[float],
        size: Sequence[int],
        padded: Sequence[int],
    ) -> Tensor:
        """(H/16, W/16, C): the features at the cells of a sample, which shows `view` of the image in `size` pixels."""
        whole = self._preprocessing.resized(*self._split.sizes[index].tolist())
        origin, right, below = np.reshape(view, (3, 2)) * whole[::-1]
        # The centres of the sample's cells, and where they lie among the image's.
        down, across = ((np.arange(context_cells(padded[axis])) + 0.5) / size[axis] for axis in (0, 1))
        cells = (
            origin / CONTEXT_STRIDE
            + down[:, None, None] * (below - origin)
            + across[:, None] * (right - origin)
        )
        cells = (cells - 0.5).clip(0, np.subtract(features.shape[1::-1], 1)).reshape(-1, 2)
        (left, top), (last_column, last_row) = cells.min(0).astype(int), np.ceil(cells.max(0)).astype(int)
        part = features[top : last_row + 1, left : last_column + 1].to(device, torch.float32)
        return _interpolated(part, cells - (left, top)).unflatten(0, (len(down), len(across)))


def _interpolated(features: Tensor, places: np.ndarray) -> Tensor:
    """(n, C): the features (h, w, C) at x and y (n, 2), bilinearly."""
    neighbours = np.floor(places)[:, None] + [(0, 0), (1, 0), (0, 1), (1, 1)]
    weights = (1 - np.abs(places[:, None] - neighbours)).prod(2).astype(np.float32)
    rows = neighbours.clip(0, np.subtract(features.shape[1::-1], 1)).astype(np.int64) @ (1, features.shape[1])
    indices, shares = (torch.from_numpy(each).to(features.device) for each in (rows, weights))
    return F.embedding_bag(indices, features.flatten(0, 1), per_sample_weights=shares, mode="sum")
