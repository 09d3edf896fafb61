"""From pictures to detections."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from detr.checkpoints import TrainedModel
from detr.data.preprocessing import resize
from detr.errors import InputError, RunError
from detr.inference import tiling
from detr.inference.backends import Backend, TorchBackend
from detr.inference.pictures import Picture, as_picture
from detr.inference.selection import check_fraction, least_scores, suppress
from detr.media.images import read_image
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import Detections
from detr.structures.settings import InferenceSettings

T = TypeVar("T")
_SMALLEST_TILE = 32


class Predictor:
    """A model with its preprocessing. It leaves a module as it finds it, unless `device` says to move it."""

    def __init__(self, model: TrainedModel | Backend, device: str | torch.device | None = None) -> None:
        self.backend: Backend = model if isinstance(model, Backend) else TorchBackend(model, device)

    @property
    def settings(self) -> InferenceSettings:
        return self.backend.settings

    @property
    def classes(self) -> Classes:
        return self.settings.classes

    def predict(
        self,
        images: Picture | Iterable[Picture],
        *,
        threshold: float | None = None,
        classes: Sequence[str] | str | None = None,
        nms: float | None = None,
        tile: int | None = None,
        batch_size: int | None = None,
    ) -> Any:
        """The `Detections` on one image; or a list of them, for a list of images or a 4-D batch.

        An image is a path, a PIL image, or an RGB array or tensor with values from 0 to 255 or 0 to 1.

        threshold: the least score. By default the model's own for each class, or 0.5 if it has none.
        classes: keep only the classes of these names.
        nms: drop a box that overlaps a better one of its class by more than this IoU.
        tile: also look at overlapping squares of this many pixels, to find small objects.
        """
        is_batch = isinstance(images, np.ndarray | Tensor) and images.ndim == 4
        many: Any = is_batch or (isinstance(images, Iterable) and not isinstance(images, Picture))
        values: Any = images if many else [images]
        results = self.stream(
            values, threshold=threshold, classes=classes, nms=nms, tile=tile, batch_size=batch_size
        )
        return list(results) if many else next(results)

    def stream(
        self,
        images: Iterable[Picture],
        *,
        threshold: float | None = None,
        classes: Sequence[str] | str | None = None,
        nms: float | None = None,
        tile: int | None = None,
        batch_size: int | None = None,
    ) -> Iterator[Detections]:
        """Like `predict`, but takes images and yields their detections a batch at a time."""
        if isinstance(images, str | os.PathLike):
            raise InputError(f"stream takes several images. For the one file {images}, call predict.")
        least = least_scores(self.settings, threshold, classes)
        if nms is not None:
            check_fraction("The IoU for NMS", nms)
        if tile is not None and tile < _SMALLEST_TILE:
            raise InputError(
                f"Tiles of {tile} pixels are too small. Give {_SMALLEST_TILE} or more, such as 640."
            )
        count = self.checked_batch_size(batch_size)

        def confident(pictures: Sequence[Image.Image]) -> list[Detections]:
            sizes = [(picture.height, picture.width) for picture in pictures]
            resized = [
                resize(picture, self.settings.preprocessing.resized(*size))
                for picture, size in zip(pictures, sizes, strict=True)
            ]
            return [found[found.scores >= least[found.labels]] for found in self.detect(resized, sizes)]

        def tiled(picture: Image.Image, side: int) -> Detections:
            windows = tiling.views(picture.width, picture.height, side)
            crops = (picture.crop(window) for window in windows.tolist())
            return tiling.merge(
                windows, [found for some in _batches(crops, count) for found in confident(some)]
            )

        def results() -> Iterator[Detections]:
            # Each is copied as it arrives, since a camera may fill the same array for every frame.
            for batch in _batches(((image, as_picture(image)) for image in images), 1 if tile else count):
                values, pictures = zip(*batch, strict=True)
                each = [tiled(pictures[0], tile)] if tile else confident(pictures)
                for value, picture, found in zip(values, pictures, each, strict=True):
                    on_disk = isinstance(value, str | os.PathLike)
                    again = partial(read_image, Path(value).absolute()) if on_disk else picture.copy
                    yield replace(found if nms is None else suppress(found, nms), _picture=again)

        return results()

    def detect(
        self, images: Sequence[Tensor], sizes: Sequence[Sequence[int]], limit: int = 0
    ) -> list[Detections]:
        """Every detection, however unsure, on resized `images`. `sizes` are (height, width) before that."""
        # Padding changes a model's outputs, so only images of one padded size share a batch.
        groups: dict[tuple[int, int], list[int]] = {}
        for index, image in enumerate(images):
            groups.setdefault(self.settings.preprocessing.padded(*image.shape[1:]), []).append(index)
        real = np.array([name != UNUSED for name in self.classes.names])
        results = {}
        for indices in groups.values():
            decoded = self.backend.run([images[index] for index in indices], limit)
            if not (np.isfinite(decoded.scores).all() and np.isfinite(decoded.boxes).all()):
                raise RunError("The model's outputs are not finite: its training diverged, or it is damaged.")
            for row, index in enumerate(indices):
                height, width = sizes[index]
                found = Detections(
                    boxes=decoded.boxes[row].clip(0, 1)
                    * np.array([width, height, width, height], np.float32),
                    scores=decoded.scores[row],
                    labels=decoded.labels[row].astype(np.int64),
                    classes=self.classes,
                )
                results[index] = found[real[found.labels]]
        return [results[index] for index in range(len(images))]

    def checked_batch_size(self, batch_size: int | None) -> int:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size is {batch_size}. Give 1 or more.")
        return batch_size or self.backend.batch_size


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
