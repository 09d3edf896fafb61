"""`detr.outline_data`."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from detr.config.loading import Overrides
from detr.data.datasets import open_dataset
from detr.data.provenance import OUTLINES_FILE
from detr.data.scored_split import DatasetPaths, data_config
from detr.data.splitting.identifying import identities_of
from detr.data.writing.convert import convert
from detr.data.writing.folder import refuse_occupied
from detr.inference.outlining import Outliner
from detr.io.events import log, track
from detr.io.files import cache_folder, replacing
from detr.structures.detections import xywh_to_corners
from detr.structures.identity import hash_of
from detr.structures.split import Split
from detr.tasks import SHAPE_TASKS
from detr.tasks.masks.outlines import Outlines
from detr.tasks.masks.polygons import NO_OUTLINE, outline_of
from detr.tasks.masks.stated import fits_its_box


def outline_data(
    data: DatasetPaths,
    output: str | Path,
    overrides: Overrides = (),
    *,
    model: str = "facebook/sam2.1-hiera-tiny",
    device: str | None = None,
) -> Path:
    """Write the dataset into a new folder as COCO, with a mask from SAM 2.1 for every box that has none.

    model: a SAM 2 on the Hugging Face hub, or its folder. A second call goes on where the first was cut off.
    """
    refuse_occupied(output := Path(output))
    dataset = open_dataset(data_config(data, overrides), tasks=SHAPE_TASKS)
    splits = {name: split for name in dataset.splits if len(split := dataset.whole(name, may_be_empty=True))}
    finished = cache_folder() / "outlines" / f"{hash_of((output.resolve(), model)):016x}"
    outliner, rows = cache(partial(Outliner, str(model), device)), []
    for name, split in splits.items():
        splits[name], confidence = _outlined(split, outliner, finished)
        owners = split.box_images()
        for row in np.flatnonzero(~np.isnan(confidence)):
            place = name, split.path(owners[row]).name, split.classes.names[split.labels[row]]
            rows.append(
                (*place, *split.boxes[row].round(2).tolist(), round(float(confidence[row]), 3), str(model))
            )
    rows.sort(key=lambda row: row[-2])
    convert(replace(dataset, splits=splits), output, "coco", rows)
    shutil.rmtree(finished, ignore_errors=True)
    listed = f" {OUTLINES_FILE} lists them, the least sure first." if rows else ""
    log.info(f"Wrote {output}, with {len(rows):,} new outlines.{listed}")
    return output


def _outlined(split: Split, outliner: Callable[[], Outliner], finished: Path) -> tuple[Split, np.ndarray]:
    """And (M,) the confidence in each new outline, or NaN."""
    own = split.annotations.by_task.get("masks")
    outlines = [NO_OUTLINE] * len(split.boxes) if own is None else own.each()
    lacking, confidence = ~split.labelled("masks") & ~split.crowd, np.full(len(outlines), np.nan)
    images, digests = np.unique(split.box_images()[lacking]), identities_of(split).digests
    for image in track(images, f"Outlining {split.name}", len(images)):
        rows = split.rows(image).start + np.flatnonzero(lacking[split.rows(image)])
        corners, new = xywh_to_corners(split.boxes[rows]), None
        file = finished / f"{hash_of((int(digests[image]), corners.tolist())):016x}.npz"
        with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(file) as saved:
            new, confidence[rows] = Outlines(saved["points"], saved["offsets"]), saved["confidence"]
        if new is None:
            found, confidence[rows] = zip(*outliner()(split.picture(image), corners), strict=True)
            new = Outlines.of(found)
            with replacing(file) as unfinished:
                np.savez(unfinished, points=new.points, offsets=new.offsets, confidence=confidence[rows])
        fitting = fits_its_box(new, split.boxes[rows])
        for row, outline, (left, top, right, bottom), fits in zip(
            rows, new.each(), corners, fitting, strict=True
        ):
            # Where SAM sees nothing or a speck, the box is the best guess.
            whole = outline_of([[(left, top), (right, top), (right, bottom), (left, bottom)]])
            outlines[row], confidence[row] = (outline, confidence[row]) if fits else (whole, 0)
    return split.with_shapes("masks", Outlines.of(outlines)), confidence
