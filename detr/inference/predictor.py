"""From pictures to detections."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from PIL import Image

from detr.errors import InputError, RunError
from detr.inference.selection import least_scores, suppress
from detr.inference.tiling import merge
from detr.media.frames import Frame, as_frames, frames_in, holds_many
from detr.media.images import read_image
from detr.media.pictures import Picture, is_array, is_encoded, is_picture
from detr.media.sources import find_sources
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import Decoded, Detections
from detr.structures.settings import InferenceSettings, Threshold, check_fraction
from detr.structures.tiling import SMALLEST_TILE, Tiling
from detr.tasks.interface import ShapeTask, Window

if TYPE_CHECKING:
    import torch

    from detr.weights.trained import TrainedModel

T = TypeVar("T")

_BLANK_LEVELS = 4  # of 255: a difference that nobody would see, or label


@runtime_checkable
class Backend(Protocol):
    """What runs a model. Everything else about prediction is the same for every backend."""

    settings: InferenceSettings  # its preprocessing decides what `run` is given
    tasks: Sequence[ShapeTask]  # beside boxes
    batch_size: int  # what suits it, where the caller names none

    def run(self, images: Sequence[np.ndarray], limit: int) -> Decoded[np.ndarray]:
        """Detect on resized (3, h, w) images of one padded size.

        K is the model's own number of detections, raised to `limit` where the model can give that many.
        """
        ...


class _Crop(NamedTuple):
    picture: Image.Image
    origin: tuple[int, int]  # its left and top in the whole picture
    whole_size: tuple[int, int]  # height and width

    @property
    def is_blank_tile(self) -> bool:
        """As in the borders of a stitched map or a scanned slide."""
        if self.picture.size[::-1] == self.whole_size:
            return False
        # Its top row is quick to read, and nearly always tells.
        parts = (self.picture.crop((0, 0, self.picture.width, 1)), self.picture)
        return all(np.ptp(part.getextrema(), axis=1).max() <= _BLANK_LEVELS for part in parts)


@dataclass(frozen=True)
class Views:
    """What a model found on each window of one picture, before those are joined."""

    windows: np.ndarray  # (V, 4) corners
    parts: list[Detections]  # each in the pixels of its window

    def joined(self, settings: InferenceSettings) -> Detections:
        """A pass over the whole picture is left out if `settings` does not ask for it. Shapes stay pending."""
        has_whole = len(self.parts) > 1 and (self.windows[0, 2:] == self.windows[:, 2:].max(0)).all()
        first = int(has_whole and settings.tiling is not None and not settings.tiling.whole_picture)
        found = merge(self.windows[first:], self.parts[first:])
        return found if settings.nms is None else suppress(found, settings.nms)


class Predictor:
    """A model with its way of predicting, as `detr.load` gives it."""

    def __init__(
        self,
        model: "TrainedModel | Backend",
        device: "str | torch.device | None" = None,
        file: Path | None = None,
        precision: str = "auto",
    ) -> None:
        self.file = file  # from which it was loaded
        if not isinstance(model, Backend):
            from detr.inference.torch_backend import TorchBackend  # an export runs without torch

            model = TorchBackend(model, device, precision)
        self.backend: Backend = model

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
        threshold: Threshold = None,
        classes: Sequence[str] | str | None = None,
        nms: float | None = None,
        tile: int | None = None,
        batch_size: int | None = None,
    ) -> Any:
        """The `Detections` on one image; or a list of them, for a list of images or a 4-D batch.

        An image is a path, the bytes of an image file or an open one, a PIL image, or an RGB array or tensor with
        values from 0 to 255 or 0 to 1.

        threshold: the least score, or a dict of them by class name. By default the model's own for each class,
            or 0.5 if it has none.
        classes: keep only the classes of these names.
        nms: drop a box that overlaps a better one of its class by more than this IoU. By default as the model
            was validated; 1 drops none.
        tile: look at overlapping squares of this many pixels, to find small objects. By default as the model was
            trained; 0 looks at the whole picture alone.
        """
        is_batch = is_array(images) and images.ndim == 4  # type: ignore[union-attr]
        many: Any = is_batch or (isinstance(images, Iterable) and not is_picture(images))
        values: Any = images if many else [images]
        results = self.stream(
            map(_single, values),
            threshold=threshold,
            classes=classes,
            nms=nms,
            tile=tile,
            batch_size=batch_size,
        )
        return list(results) if many else next(results)

    def stream(
        self,
        images: str | os.PathLike | Iterable[Picture | Frame],
        *,
        threshold: Threshold = None,
        classes: Sequence[str] | str | None = None,
        nms: float | None = None,
        tile: int | None = None,
        batch_size: int | None = None,
    ) -> Iterator[Detections]:
        """Like `predict`, but yields the detections a batch at a time, so that any number of images will do.

        images: a video, a folder, a pattern or a TIFF of several pages, as for `detr predict`; or any iterable of
            images, videos and folders. Each result has its `file`, `frame` and `time`.
        """
        least = least_scores(self.settings, threshold, classes)
        settings, count = self.settings_with(nms=nms, tile=tile), self.checked_batch_size(batch_size)
        contrast = settings.preprocessing.contrast
        if isinstance(images, str | os.PathLike):
            frames = frames_in(find_sources(images), contrast)
        else:
            frames = as_frames([images] if is_encoded(images) else images, contrast)  # type: ignore[list-item]

        def results() -> Iterator[Detections]:
            for batch in _batches(frames, 1 if settings.tiling else count):
                each = self.look(
                    [frame.picture for frame in batch], settings.tiling, batch_size=count, least=least
                )
                for frame, views in zip(batch, each, strict=True):
                    again: Callable[[], Image.Image] = frame.picture.copy
                    if frame.file and frame.number is None:
                        again = partial(read_image, frame.file.absolute(), contrast=contrast)
                    found = views.joined(settings).map_shapes(lambda shapes: shapes.computed())
                    yield replace(found, _picture=again, file=frame.file, frame=frame.number, time=frame.time)

        return results()

    def settings_with(self, *, nms: float | None, tile: int | None) -> InferenceSettings:
        """The model's own settings, with a caller's checked choices in place of those that are not None."""
        settings = self.settings
        if nms is not None:
            check_fraction("The IoU for NMS", nms)
            settings = replace(settings, nms=nms)
        if tile is None:
            return settings
        if tile and tile < SMALLEST_TILE:
            raise InputError(
                f"Tiles of {tile} pixels are too small. Give {SMALLEST_TILE} or more, such as 640."
            )
        return replace(settings, tiling=replace(settings.tiling or Tiling(tile), side=tile) if tile else None)

    def look(
        self,
        pictures: Sequence[Image.Image],
        tiling: Tiling | None,
        *,
        batch_size: int,
        limit: int = 0,
        least: np.ndarray | None = None,
    ) -> list[Views]:
        """The detections on every window of each picture: all, or those that reach their class's `least` score."""
        windows = [
            tiling.windows(picture.height, picture.width) if tiling else np.array([(0, 0, *picture.size)])
            for picture in pictures
        ]
        crops = (
            _Crop(
                picture.crop(window) if len(own) > 1 else picture, window[:2], (picture.height, picture.width)
            )
            for picture, own in zip(pictures, windows, strict=True)
            for window in own.tolist()
        )
        parts: Iterator[Detections] = chain.from_iterable(
            self._detect(batch, limit) for batch in _batches(crops, batch_size)
        )
        if least is not None:  # at once, since a pending mask holds on to its window's features
            parts = (found[found.scores >= least[found.labels]] for found in parts)
        return [Views(own, list(islice(parts, len(own)))) for own in windows]

    def _detect(self, crops: Sequence[_Crop], limit: int) -> list[Detections]:
        images = {
            index: self.settings.preprocessing.pixels(crop.picture)
            for index, crop in enumerate(crops)
            if not crop.is_blank_tile
        }
        # Padding changes a model's outputs, so only images of one padded size share a batch.
        groups: dict[tuple[int, int], list[int]] = {}
        for index, image in images.items():
            groups.setdefault(self.settings.preprocessing.padded(*image.shape[1:]), []).append(index)
        real = np.array([name != UNUSED for name in self.classes.names])
        results = {}
        for indices in groups.values():
            decoded = self.backend.run([images[index] for index in indices], limit)
            if not (np.isfinite(decoded.scores).all() and np.isfinite(decoded.boxes).all()):
                raise RunError("The model's outputs are not finite: its training diverged, or it is damaged.")
            for row, index in enumerate(indices):
                further = {name: x[row] for name, x in decoded.further.items()}
                own = Decoded(decoded.scores[row], decoded.labels[row], decoded.boxes[row], further)
                found = self._detections(own, crops[index], images[index].shape[1:])
                results[index] = found[real[found.labels]]
        none = np.zeros(0, np.float32)
        further = {name: none for task in self.backend.tasks for name in task.outputs}
        nothing = Decoded(none, none, none.reshape(0, 4), further)
        return [
            results[index] if index in results else self._detections(nothing, crop, (0, 0))
            for index, crop in enumerate(crops)
        ]

    def _detections(self, own: Decoded[np.ndarray], crop: _Crop, input_size: Sequence[int]) -> Detections:
        """From one image of a batch."""
        boxes = own.boxes.clip(0, 1) * np.array(crop.picture.size * 2, np.float32)
        window = Window(crop.origin, crop.picture.size[::-1], (input_size[0], input_size[1]), crop.whole_size)
        return Detections(
            boxes=boxes,
            scores=own.scores,
            labels=own.labels.astype(np.int64),
            classes=self.classes,
            size=crop.whole_size,
            by_task={task.name: task.found(own, boxes, window) for task in self.backend.tasks},
        )

    def checked_batch_size(self, batch_size: int | None) -> int:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size is {batch_size}. Give 1 or more.")
        return batch_size or self.backend.batch_size


def _single(image: Picture) -> Picture:
    if holds_many(image):
        raise InputError(f"predict takes images. For the video or folder {image!s}, loop over stream(path).")
    return image


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
