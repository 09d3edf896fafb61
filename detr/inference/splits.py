"""Running a predictor over a split, in one process or several."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch.utils.data import DataLoader, Dataset

from detr.console import Progress
from detr.data.images import read_image
from detr.data.preprocessing import resize
from detr.errors import InputError, RunError
from detr.inference.predictor import Predictor
from detr.structures.detections import DetectionTable, corners_to_xywh
from detr.structures.preprocessing import Preprocessing
from detr.structures.split import Split


def detect_split(
    predictor: Predictor,
    split: Split,
    *,
    batch_size: int = 1,
    workers: int = 0,
    start_method: str | None = None,
    limit: int = 0,
) -> DetectionTable:
    """Every detection of the split's classes, joined by name. `limit` asks for more on each image.

    Under torch.distributed all processes must call this. They share the images; each gets the whole table.
    """
    shared = distributed.is_available() and distributed.is_initialized()
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
    preprocessing = predictor.backend.preprocessing
    batches = _batches_of_one_size(split, preprocessing, batch_size)[rank::processes]
    loader = DataLoader(
        _ResizedImages(split, preprocessing),
        batch_sampler=batches,
        collate_fn=list,
        num_workers=min(workers, len(batches)),
        multiprocessing_context=start_method if workers and batches and start_method != "auto" else None,
        generator=torch.Generator(),  # or it would draw from the generator that training uses
    )

    parts: list[Any] = [None] * processes
    try:
        with Progress(f"Detecting on {split.name}", len(split)) as progress:
            tables = []
            for images, pixels in zip(batches, loader, strict=True):
                tables += _detect(predictor, split, images, pixels, limit)
                progress.advance(len(images) * processes)
        parts[rank] = DetectionTable.join(tables)
    except (InputError, RunError) as error:  # passed on to the others, who would wait for ever
        parts[rank] = error
    if shared:
        distributed.all_gather_object(parts, parts[rank])
    for part in parts:
        if isinstance(part, Exception):
            raise part
    table = DetectionTable.join(parts)
    return table[np.argsort(table.images, kind="stable")]


def _detect(
    predictor: Predictor, split: Split, images: list[int], pixels: list[Any], limit: int
) -> Iterator[DetectionTable]:
    for loaded in pixels:
        if isinstance(loaded, InputError):
            raise loaded
    labels = np.asarray(predictor.classes.labels_in(split.classes), np.int64)
    for image, found in zip(
        images, predictor.detect(pixels, split.sizes[images].tolist(), limit), strict=True
    ):
        found = found[labels[found.labels] >= 0]
        scores, boxes = found.scores.astype(np.float64), corners_to_xywh(found.boxes)
        yield DetectionTable(np.full(len(found), image), labels[found.labels], scores, boxes)


def _batches_of_one_size(split: Split, preprocessing: Preprocessing, batch_size: int) -> list[list[int]]:
    groups: dict[tuple[int, int], list[int]] = {}
    for image, size in enumerate(split.sizes.tolist()):
        groups.setdefault(preprocessing.padded(*preprocessing.resized(*size)), []).append(image)
    return [
        images[start : start + batch_size]
        for images in groups.values()
        for start in range(0, len(images), batch_size)
    ]


@dataclass
class _ResizedImages(Dataset):
    split: Split
    preprocessing: Preprocessing

    def __getitem__(self, image: int) -> torch.Tensor | InputError:
        """An error is returned, since a DataLoader would wrap its message in the worker's traceback."""
        path, (height, width) = self.split.path(image), self.split.sizes[image].tolist()
        try:
            picture = read_image(path, upright=bool(self.split.upright[image]))
        except InputError as error:
            return error
        if picture.size != (width, height):
            return InputError(
                f"{path} is {picture.width}×{picture.height}, but its labels were drawn on {width}×{height}. "
                "Restore the image, or correct the labels."
            )
        return resize(picture, self.preprocessing.resized(height, width))
