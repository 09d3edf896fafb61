"""Keeping classes that the new dataset does not label: the old model labels them."""

import numpy as np
import torch
from pycocotools.mask import iou as box_iou
from torch import Tensor

from detr.checkpoints import TrainedModel
from detr.console import log
from detr.inference.predictor import Predictor
from detr.inference.selection import least_scores
from detr.inference.splits import detect_split
from detr.structures.classes import Classes
from detr.structures.detections import DetectionTable
from detr.structures.split import Split

_SAME_OBJECT = 0.5  # IoU with a labelled box, which then has the last word


class OldClasses:
    """The model's classes that the dataset lacks, and their boxes on the training images.

    Checkpoints hold the boxes, so a resume needs no old model.
    """

    def __init__(self, classes: Classes, labelled: Classes) -> None:
        self.labels = [label for label, found in enumerate(classes.labels_in(labelled)) if found < 0]
        self._found = DetectionTable.join([])

    def find(self, source: TrainedModel, train: Split, device: torch.device) -> None:
        """`train` has the new model's classes. All processes call this together."""
        predictor, least = Predictor(source, device), np.full(len(train.classes), np.inf)
        own, rows = least_scores(predictor.backend, None, None), train.classes.labels_in(source.classes)
        least[self.labels] = [own[rows[label]] for label in self.labels]
        found = detect_split(predictor, train, batch_size=predictor.backend.batch_size)
        found = found[(found.scores >= least[found.labels]) & (found.boxes[:, 2:] > 0).all(1)]
        free = [_is_free(box, train, image) for box, image in zip(found.boxes, found.images, strict=True)]
        self._found = found[np.array(free, bool)]
        log.info(
            "The old model labelled %d objects of %d kept classes on the training images.",
            *(len(self._found), len(self.labels) - len(self.unseen)),
        )
        if self.unseen:
            log.warning(
                "It found none of %d kept classes, such as %s, and these will fade. Add images that show them.",
                *(len(self.unseen), train.classes.names[self.unseen[0]]),
            )

    @property
    def unseen(self) -> tuple[int, ...]:
        """The labels with no box. Training them could only teach that they never occur."""
        return tuple(np.setdiff1d(self.labels, self._found.labels).tolist())

    def added_to(self, train: Split) -> Split:
        found = self._found
        return train.with_more_boxes(found.images, found.labels, found.boxes) if len(found) else train

    def state_dict(self) -> dict[str, Tensor]:
        columns = vars(self._found) if len(self._found) else {}
        return {name: torch.from_numpy(column) for name, column in columns.items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        if tensors:
            self._found = DetectionTable(**{name: tensor.numpy() for name, tensor in tensors.items()})


def _is_free(box: np.ndarray, train: Split, image: int) -> bool:
    labelled = train.boxes[train.rows(image)]
    return not len(labelled) or box_iou(box[None], labelled, [0] * len(labelled)).max() <= _SAME_OBJECT
