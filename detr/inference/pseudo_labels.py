"""Using a model's detections as labels."""

from dataclasses import replace

import numpy as np

from detr.inference.predictor import Predictor
from detr.inference.selection import least_scores
from detr.structures.detections import DetectionTable
from detr.structures.split import Annotations, Split


def confident(found: DetectionTable, split: Split, predictor: Predictor) -> DetectionTable:
    """Of the predictor's detections on `split`, those that pass its own thresholds and have an area."""
    own_labels = np.asarray(split.classes.labels_in(predictor.classes))[found.labels]
    sure = found.scores >= least_scores(predictor.settings)[own_labels]
    return found[sure & (found.boxes[:, 2:] > 0).all(1)]


def with_pseudo_labels(split: Split, found: DetectionTable) -> Split:
    """The split with these detections as further objects."""
    shapes = {task: own.as_labels() for task, own in found.by_task.items()}
    return split.with_more(
        found.images, replace(Annotations.of_boxes(found.boxes, found.labels), by_task=shapes)
    )
