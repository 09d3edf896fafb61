"""Keeping classes that the new dataset does not label: the old model labels them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from pycocotools.mask import iou as box_iou
from torch import Tensor

from detr.checkpoints import TrainedModel
from detr.console import log
from detr.inference.predictor import Predictor
from detr.inference.pseudo_labels import confident, with_pseudo_labels
from detr.inference.splits import detect_split
from detr.structures.classes import Classes
from detr.structures.detections import DetectionTable
from detr.structures.split import Split

_SAME_OBJECT = 0.5  # IoU with a labelled box, which then has the last word


@dataclass(frozen=True)
class OldClasses:
    """The model's classes that the dataset lacks, and their boxes on the training images.

    Checkpoints hold the boxes, so a resume needs no old model.
    """

    labels: list[int]
    found: DetectionTable

    @classmethod
    def none(cls) -> Self:
        return cls([], DetectionTable.empty())

    @classmethod
    def found_by(cls, source: TrainedModel, classes: Classes, train: Split, device: torch.device) -> Self:
        """`classes` are the new model's. All processes call this together."""
        labels, train = _lacking(classes, train), train.with_classes(classes)
        if not labels:
            return cls.none()
        predictor = Predictor(source, device)
        found = confident(
            detect_split(predictor, train, batch_size=predictor.backend.batch_size), train, predictor
        )
        source.module.cpu()
        found = found[np.isin(found.labels, labels)]
        free = [_is_free(box, train, image) for box, image in zip(found.boxes, found.images, strict=True)]
        old = cls(labels, found[np.array(free, bool)])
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
    def restored(cls, classes: Classes, train: Split, tensors: dict[str, Tensor]) -> Self:
        columns = {name: tensor.numpy() for name, tensor in tensors.items()}
        return cls(_lacking(classes, train), DetectionTable(**columns) if columns else DetectionTable.empty())

    @property
    def unseen(self) -> tuple[int, ...]:
        """The labels with no box. Training them could only teach that they never occur."""
        return tuple(np.setdiff1d(self.labels, self.found.labels).tolist())

    def added_to(self, train: Split) -> Split:
        return with_pseudo_labels(train, self.found) if len(self.found) else train

    def state_dict(self) -> dict[str, Tensor]:
        return self.found.map(torch.from_numpy).columns() if len(self.found) else {}


def _lacking(classes: Classes, split: Split) -> list[int]:
    return [label for label, found in enumerate(classes.labels_in(split.classes)) if found < 0]


def _is_free(box: np.ndarray, train: Split, image: int) -> bool:
    labelled = train.boxes[train.rows(image)]
    return not len(labelled) or box_iou(box[None], labelled, [0] * len(labelled)).max() <= _SAME_OBJECT
