"""`train.init_mode=teacher`: a model that is too slow to ship shows a fast one the objects that the labels miss."""

from dataclasses import replace

import numpy as np
import torch
from pycocotools.mask import iou as box_iou

from detr.data.datasets import within_limit
from detr.inference.predictor import Predictor
from detr.inference.pseudo_labels import confident
from detr.inference.splits import detect_split
from detr.io.events import log
from detr.structures.detections import DetectionTable
from detr.structures.split import Split
from detr.weights.trained import TrainedModel

_MOST_COVERED = 0.3  # of a detection's area, by any labelled box
_MOST_MISSED = 0.2  # of a class's boxes. A teacher that finds more means something else by the name.


def missed_objects(
    teacher: TrainedModel, train: Split, most_images: int | None, device: torch.device
) -> DetectionTable:
    """Its confident detections of the split's classes where no box is. All processes call this together."""
    if max(teacher.classes.labels_in(train.classes)) < 0:
        log.warning("The teacher knows none of the dataset's classes by name, so it has nothing to teach.")
        return DetectionTable.empty()
    images = within_limit(train, most_images)
    split, predictor = train.select(images), Predictor(teacher, device)
    tasks = train.annotations.by_task
    found = detect_split(predictor, split, batch_size=predictor.backend.batch_size, tasks=tasks)
    teacher.module.cpu()
    found = confident(found, split, predictor)
    found = found[
        np.array([_is_apart(*each, split) for each in zip(found.boxes, found.images, strict=True)], bool)
    ]
    plausible = np.bincount(found.labels, minlength=len(split.classes)) <= _MOST_MISSED * split.class_counts()
    found = found[plausible[found.labels]]
    log.info(
        "The teacher found %d objects that have no label, on %d training images.", len(found), len(split)
    )
    return replace(found, images=images[found.images])


def _is_apart(box: np.ndarray, image: int, split: Split) -> bool:
    labelled = split.boxes[split.rows(image)]
    if not len(labelled):
        return True
    # As crowds, the second boxes count by the share of the first that they cover.
    within, around = box_iou(box[None], labelled, [1] * len(labelled)), box_iou(labelled, box[None], [1])
    return max(within.max(), around.max()) <= _MOST_COVERED
