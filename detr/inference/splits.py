"""Running a predictor over a split, in one process or several."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor, distributed

from detr.console import Progress
from detr.data.preprocessing import resize
from detr.errors import InputError, RunError
from detr.inference.predictor import Predictor
from detr.media.read_ahead import read_ahead
from detr.structures.detections import DetectionTable
from detr.structures.preprocessing import Preprocessing
from detr.structures.split import Split


def detect_split(
    predictor: Predictor, split: Split, *, batch_size: int = 1, workers: int = 0, limit: int = 0
) -> DetectionTable:
    """Every detection of the split's classes, joined by name. `limit` asks for more on each image.

    `workers` threads read ahead. Under torch.distributed all processes must call this: they share the
    images, and each gets the whole table.
    """
    shared = distributed.is_available() and distributed.is_initialized()
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
    batches = _batches_of_one_size(split, predictor.settings.preprocessing, batch_size)[rank::processes]
    parts: list[Any] = [None] * processes
    try:
        tables = [DetectionTable.empty()]
        with Progress(f"Detecting on {split.name}", len(split)) as progress:
            for table in _detect(predictor, split, batches, workers, limit):
                tables.append(table)
                progress.advance(processes)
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
    predictor: Predictor, split: Split, batches: list[list[int]], workers: int, limit: int
) -> Iterator[DetectionTable]:
    def load(images: list[int]) -> list[Tensor]:
        rule = predictor.settings.preprocessing.resize
        return [resize(split.picture(image), rule(*split.sizes[image].tolist())) for image in images]

    labels = predictor.classes.labels_in(split.classes)
    for images, pixels in zip(batches, read_ahead(load, batches, workers), strict=True):
        results = predictor.detect(pixels, split.sizes[images].tolist(), limit)
        for image, found in zip(images, results, strict=True):
            yield DetectionTable.of(image, found).relabelled(labels)


def _batches_of_one_size(split: Split, preprocessing: Preprocessing, batch_size: int) -> list[list[int]]:
    groups: dict[tuple[int, int], list[int]] = {}
    for image, size in enumerate(split.sizes.tolist()):
        groups.setdefault(preprocessing.padded(*preprocessing.resized(*size)), []).append(image)
    return [
        images[start : start + batch_size]
        for images in groups.values()
        for start in range(0, len(images), batch_size)
    ]
