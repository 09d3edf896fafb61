"""Upright boxes. Every model has them, as its decoder's own answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pycocotools import mask as coco

from detr.tasks.interface import Similarity, Task

if TYPE_CHECKING:
    from torch import Tensor

    from detr.config import LossConfig
    from detr.structures.batch import Targets
    from detr.structures.detections import DetectionTable
    from detr.structures.matched import Matched
    from detr.structures.predictions import Outputs
    from detr.structures.split import Annotations


class Boxes(Task):
    name = "boxes"

    def losses(self, matched: Matched, targets: Sequence[Targets], config: LossConfig) -> dict[str, Tensor]:
        from detr.tasks.boxes.losses import TERMS

        return {name: value for name, term in TERMS.items() if (value := term(matched, config)) is not None}

    def costs(self, sets: Sequence[Outputs], targets: Sequence[Targets], config: LossConfig) -> list[Tensor]:
        from detr.tasks.boxes.losses import box_costs

        return box_costs(sets, targets, config)

    def similarity(self, found: DetectionTable, objects: Annotations, size: Sequence[int]) -> Similarity:
        crowd = objects.crowd.astype(np.uint8)
        return Similarity(
            found.boxes,
            objects.boxes,
            lambda rows, near: coco.iou(found.boxes[rows], objects.boxes[near], crowd[near]),
        )
