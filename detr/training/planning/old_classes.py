"""Keeping classes that the new dataset does not label: the old model labels them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from pycocotools.mask import iou as box_iou
from torch import Tensor

from detr.inference.predictor import Predictor
from detr.inference.pseudo_labels import confident, restored_table, stored_table, with_pseudo_labels
from detr.inference.splits import detect_split
from detr.io.events import log
from detr.structures.classes import Classes
from detr.structures.detections import DetectionTable
from detr.structures.split import Split
from detr.weights.trained import TrainedModel

_SAME_OBJECT = 0.5  # IoU with a labelled box, which then has the last word
_ON_VAL = "val/"  # before the names of those tensors in a checkpoint


@dataclass(frozen=True)
class OldClasses:
    """The model's classes that the dataset lacks, and their objects on its images.

    Checkpoints hold the objects, so a resume needs no old model.
    """

    labels: list[int]
    found: DetectionTable  # on the training images
    on_val: DetectionTable  # these only serve to choose the classes' thresholds

    @classmethod
    def none(cls) -> Self:
        return cls([], DetectionTable.empty(), DetectionTable.empty())

    @classmethod
    def found_by(
        cls, source: TrainedModel, classes: Classes, train: Split, val: Split, device: torch.device
    ) -> Self:
        """`classes` are the new model's. All processes call this together."""
        labels = _lacking(classes, train)
        if not labels:
            return cls.none()
        predictor = Predictor(source, device)
        old = cls(
            labels,
            found=_found(predictor, train.with_classes(classes), labels, train.annotations.by_task),
            on_val=_found(predictor, val.with_classes(classes), labels, ()),
        )
        source.module.cpu()
        log.info(
            "The old model labelled %d objects of %d kept classes on the training images.",
            len(old.found),
            len(labels) - len(old.unseen),
        )
        if old.unseen:
            log.warning(
                "It found none of %d kept classes, such as %s, and these will fade. Add images that show them.",
                len(old.unseen),
                classes.names[old.unseen[0]],
            )
        return old

    @classmethod
    def restored(cls, classes: Classes, train: Split, places: np.ndarray, tensors: dict[str, Tensor]) -> Self:
        """`places` are as for `with_found`."""

        def table(prefix: str) -> DetectionTable:
            arrays = {
                name.removeprefix(prefix): x.numpy() for name, x in tensors.items() if name.startswith(prefix)
            }
            return restored_table(arrays, lambda found: train.sizes[_images_now(found, places)])

        return cls(_lacking(classes, train), table(""), table(_ON_VAL))

    @property
    def unseen(self) -> tuple[int, ...]:
        """The labels with no box. Training them could only teach that they never occur."""
        return tuple(np.setdiff1d(self.labels, self.found.labels).tolist())

    def state_dict(self) -> dict[str, Tensor]:
        return {
            prefix + name: torch.tensor(column)
            for prefix, table in (("", self.found), (_ON_VAL, self.on_val))
            for name, column in stored_table(table).items()
        }


def with_found(split: Split, found: DetectionTable, places: np.ndarray) -> Split:
    """With these boxes as labels. `places` has, for each image, its number when they were found."""
    if not len(found):
        return split
    images = _images_now(found, places)
    return with_pseudo_labels(split, replace(found, images=images)[images >= 0])


def _images_now(found: DetectionTable, places: np.ndarray) -> np.ndarray:
    """-1 for one that is gone."""
    now = np.full(max(found.images.max(), places.max()) + 1, -1)
    now[places] = np.arange(len(places))
    return now[found.images]


def _found(predictor: Predictor, split: Split, labels: list[int], tasks: Collection[str]) -> DetectionTable:
    found = detect_split(predictor, split, batch_size=predictor.backend.batch_size, tasks=tasks)
    found = confident(found, split, predictor)
    found = found[np.isin(found.labels, labels)]
    free = [_is_free(box, split, image) for box, image in zip(found.boxes, found.images, strict=True)]
    return found[np.array(free, bool)]


def _lacking(classes: Classes, split: Split) -> list[int]:
    return [label for label, found in enumerate(classes.labels_in(split.classes)) if found < 0]


def _is_free(box: np.ndarray, train: Split, image: int) -> bool:
    labelled = train.boxes[train.rows(image)]
    return not len(labelled) or box_iou(box[None], labelled, [0] * len(labelled)).max() <= _SAME_OBJECT
