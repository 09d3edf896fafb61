"""Running a predictor over a split, in one process or several."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from torch import distributed

from detr.errors import InputError, RunError
from detr.evaluation.neighbours import overlapping
from detr.inference.predictor import Predictor
from detr.io.events import Progress
from detr.media.read_ahead import read_ahead
from detr.structures.detections import Detections, DetectionTable, corners_to_xywh
from detr.structures.preprocessing import Preprocessing
from detr.structures.settings import InferenceSettings
from detr.structures.split import Split
from detr.structures.tiling import Tiling

DETECTIONS_A_BOX = 1.5


def detect_split(
    predictor: Predictor, split: Split, settings: InferenceSettings | None = None, **options: Any
) -> DetectionTable:
    """`detect_variants` with the model's own tiles and NMS, or with `settings`."""
    return detect_variants(predictor, split, [settings or predictor.settings], **options)[0]


def detect_variants(
    predictor: Predictor,
    split: Split,
    variants: Sequence[InferenceSettings],
    *,
    batch_size: int = 1,
    workers: int = 0,
    limit: int = 0,
    tasks: Collection[str] | None = None,
) -> list[DetectionTable]:
    """For each of `variants`, every detection of the split's classes, joined by name.

    The model runs once, over the windows of the first. It is asked for as many detections as the split's labels call
    for, or for `limit` if that is more. `tasks` leaves out the shapes of any others. `workers` threads read ahead.

    Under torch.distributed all processes must call this: they share the images, and each gets the whole table.
    """
    shared = distributed.is_available() and distributed.is_initialized()
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
    split = replace(split, contrast=predictor.settings.preprocessing.contrast)
    tiling, labels = variants[0].tiling, predictor.classes.labels_in(split.classes)
    batches = _batches_of_one_size(split, predictor.settings.preprocessing, 1 if tiling else batch_size)
    limit = max(limit, round(DETECTIONS_A_BOX * most_boxes_in_view(split, tiling)))

    def read(images: list[int]) -> list[Image.Image]:
        return [split.picture(image) for image in images]

    def table_of(image: int, found: Detections) -> DetectionTable:
        found = found[np.take(labels, found.labels) >= 0]
        found = found if tasks is None else found.for_tasks(tasks)
        return DetectionTable.of(image, found.map_shapes(lambda shapes: shapes.computed())).relabelled(labels)

    def tables_of_each_image(own: list[list[int]]) -> Iterator[list[DetectionTable]]:
        yield [DetectionTable.empty()] * len(variants)  # a process may have no image
        with Progress(f"Detecting on {split.name}", len(split)) as progress:
            for images, pictures in zip(own, read_ahead(read, own, workers), strict=True):
                each = predictor.look(pictures, tiling, batch_size=batch_size, limit=limit)
                for image, views in zip(images, each, strict=True):
                    yield [table_of(image, views.joined(variant)) for variant in variants]
                    progress.advance(processes)

    shares: list[Any] = [None] * processes
    try:
        shares[rank] = _joined(list(tables_of_each_image(batches[rank::processes])))
    except (InputError, RunError) as error:  # passed on to the others, who would wait for ever
        shares[rank] = error
    if shared:
        distributed.all_gather_object(shares, shares[rank])
    for share in shares:
        if isinstance(share, Exception):
            raise share
    return [table[np.argsort(table.images, kind="stable")] for table in _joined(shares)]


def most_boxes_in_view(split: Split, tiling: Tiling | None) -> int:
    return int(boxes_in_view(split, tiling).max(initial=0))


def boxes_in_view(split: Split, tiling: Tiling | None) -> np.ndarray:
    """(N,) on each image; or on its fullest tile, since each is asked for its own detections."""
    counts = split.box_counts()
    if tiling:
        for image in np.flatnonzero(counts).tolist():
            tiles = corners_to_xywh(tiling.tiles(*split.sizes[image].tolist()))
            seen_by = overlapping(tiles, split.boxes[split.rows(image)])[0]
            counts[image] = np.bincount(seen_by, minlength=1).max()
    return counts


def _joined(parts: Sequence[Sequence[DetectionTable]]) -> list[DetectionTable]:
    """Each part has one table for each variant."""
    return [DetectionTable.join(tables) for tables in zip(*parts, strict=True)]


def _batches_of_one_size(split: Split, preprocessing: Preprocessing, batch_size: int) -> list[list[int]]:
    groups: dict[tuple[int, int], list[int]] = {}
    for image, size in enumerate(split.sizes.tolist()):
        groups.setdefault(preprocessing.padded(*preprocessing.resized(*size)), []).append(image)
    return [
        images[start : start + batch_size]
        for images in groups.values()
        for start in range(0, len(images), batch_size)
    ]
