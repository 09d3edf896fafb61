"""Using a model's detections as labels."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from detr.inference.predictor import Predictor
from detr.inference.selection import least_scores
from detr.structures.detections import DetectionTable
from detr.structures.split import Annotations, Split
from detr.tasks import tasks_named


def confident(found: DetectionTable, split: Split, predictor: Predictor) -> DetectionTable:
    """Of the predictor's detections on `split`, those that pass its own thresholds and have an area."""
    own_labels = np.asarray(split.classes.labels_in(predictor.classes))[found.labels]
    sure = found.scores >= least_scores(predictor.settings)[own_labels]
    return found[sure & (found.boxes[:, 2:] > 0).all(1)]


def as_annotations(found: DetectionTable) -> Annotations:
    shapes = {task: own.as_labels() for task, own in found.by_task.items()}
    return replace(Annotations.of_boxes(found.boxes, found.labels), by_task=shapes)


def with_pseudo_labels(split: Split, found: DetectionTable) -> Split:
    """The split with these detections as further objects."""
    return split.with_more(found.images, as_annotations(found))


def stored_table(found: DetectionTable) -> dict[str, np.ndarray]:
    """For a checkpoint."""
    return found.map_shapes(lambda shapes: shapes.stored()).columns() if len(found) else {}


def restored_table(
    arrays: Mapping[str, np.ndarray], sizes: Callable[[DetectionTable], np.ndarray]
) -> DetectionTable:
    """`sizes` gives the height and width of each row's image."""
    found = DetectionTable.empty()
    if "images" in arrays:
        found = found.with_columns({name: arrays[name] for name in found.columns()})
    shapes = {task.name: task.restored(arrays[task.name], sizes(found)) for task in tasks_named(arrays)}
    return replace(found, by_task=shapes)
