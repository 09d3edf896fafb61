"""Instance masks. Labels are polygons (`Outlines`), and detections run-length encoded (`FoundMasks`)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from detr.tasks.interface import RawSteps, ShapeTask, Similarity, Window
from detr.tasks.masks.found import FoundMasks
from detr.tasks.masks.outlines import TARGET_SIDE
from detr.tasks.masks.pending import PendingMasks
from detr.tasks.masks.stated import StatedOutlines

if TYPE_CHECKING:
    from torch import Tensor, nn

    from detr.config import LossConfig, ModelConfig
    from detr.structures.batch import Targets
    from detr.structures.detections import Decoded, DetectionTable
    from detr.structures.matched import Matched
    from detr.structures.split import Annotations


@dataclass(frozen=True)
class Masks(ShapeTask):
    name, singular, label, result_key = "masks", "mask", "outline", "segmentation"
    how_to_label = (
        "Export polygons or masks from your tool, or have `detr data outline` make them from the boxes"
    )
    # A detection's logits are the product of its embedding with the features.
    outputs: ClassVar = {
        "mask_embeddings": ("batch", "detections", "channels"),
        "mask_features": ("batch", "channels", "rows", "columns"),
    }
    decides = False

    in_box: bool = True  # whether a mask is cut to its box

    def as_in(self, config: ModelConfig, classes: int = 0) -> Self:
        return replace(self, in_box=config.mask_head == "light")

    def to_json(self) -> str:
        return "in_box" if self.in_box else "anywhere"

    def from_json(self, value: Any) -> Self:
        if value not in ("in_box", "anywhere"):
            raise ValueError("masks should be in_box or anywhere")
        return replace(self, in_box=value == "in_box")

    def stated_shapes(self) -> StatedOutlines:
        return StatedOutlines()

    def head(self, config: ModelConfig, finest_channels: int) -> nn.Module:
        from detr.tasks.masks.heads import MASK_HEADS

        return MASK_HEADS[config.mask_head](config, self.in_box)

    def made_up_targets(self, boxes: Tensor) -> Tensor:
        return boxes.new_ones(len(boxes), TARGET_SIDE, TARGET_SIDE).bool()

    def losses(self, matched: Matched, targets: Sequence[Targets], config: LossConfig) -> dict[str, Tensor]:
        from detr.tasks.masks.losses import mask_losses

        return mask_losses(matched, targets, config)

    def found(self, own: Decoded[np.ndarray], boxes: np.ndarray, window: Window) -> PendingMasks:
        regions = boxes if self.in_box else np.tile([0, 0, *window.size[::-1]], (len(boxes), 1))
        return PendingMasks.of(own.further["mask_embeddings"], own.further["mask_features"], regions, window)

    def from_results(self, values: Sequence[Any], sizes: np.ndarray) -> FoundMasks:
        return FoundMasks.from_results(values, sizes)

    def restored(self, stored: np.ndarray, sizes: np.ndarray) -> FoundMasks:
        return FoundMasks.restored(stored, sizes)

    def similarity(self, found: DetectionTable, objects: Annotations, size: Sequence[int]) -> Similarity:
        labelled = FoundMasks.of(objects.by_task[self.name].rles(objects.boxes, size))
        own: FoundMasks = found.by_task[self.name]
        return Similarity(
            own.extents(),
            labelled.extents(),
            lambda rows, near: own[rows].similarity_to(labelled[near], objects.crowd[near]),
        )

    def gaps(self, one: Mapping[str, np.ndarray], other: Mapping[str, np.ndarray]) -> np.ndarray:
        """The mean difference of each mask's probabilities, on every fourth cell along each axis."""
        a, b = (
            np.einsum(
                "bkc,bcyx->bkyx", x["mask_embeddings"], x["mask_features"][..., ::4, ::4], optimize=True
            )
            for x in (one, other)
        )
        return np.abs(np.tanh(a / 2) - np.tanh(b / 2)).mean((2, 3)) / 2  # as of their sigmoids

    def raw_steps(self) -> RawSteps:
        from detr.tasks.masks.raw import steps

        return steps(self.in_box)
