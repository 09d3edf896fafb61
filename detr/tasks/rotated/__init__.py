"""Rotated boxes. Labels (`RotatedBoxes`) and detections (`FoundRotated`) are both four corners."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from detr.structures import quadrilaterals
from detr.structures.detections import corners_to_xywh, xywh_to_corners
from detr.tasks.interface import RawSteps, ShapeTask, Similarity, Window
from detr.tasks.masks.stated import StatedOutlines
from detr.tasks.points import ALIGNED
from detr.tasks.rotated.found import FoundRotated
from detr.tasks.rotated.labelled import RotatedBoxes, are_rectangles

if TYPE_CHECKING:
    from torch import Tensor, nn

    from detr.config import LossConfig, ModelConfig
    from detr.structures.batch import Targets
    from detr.structures.detections import Decoded, DetectionTable
    from detr.structures.matched import Matched
    from detr.structures.split import Annotations, Split

_OBLONG = 1.5  # from this aspect ratio on, a box shows which way its object lies


@dataclass(frozen=True)
class Rotated(ShapeTask):
    name, singular, label, result_key = "rotated", "rotated", "angle", "rotated"
    how_to_label = "Export rotated boxes or polygons from your tool, as YOLO OBB, DOTA or its own format"
    outputs: ClassVar = {"parallelograms": ("batch", "detections", "corners", "xy")}
    gives_corners = True

    def to_json(self) -> bool:
        return True

    def from_json(self, value: Any) -> Self:
        if value is not True:
            raise ValueError("rotated should be true")
        return self

    def stated_shapes(self) -> StatedOutlines:
        return StatedOutlines()

    def is_stated(self, stated: Mapping[str, Any]) -> bool:
        """YOLO OBB cannot be told from polygons but by their form."""
        return bool(stated[self.name].rows) or are_rectangles(stated["masks"].outlines())

    def labelled(
        self,
        stated: Mapping[str, Any],
        in_dataset: bool,
        rows: np.ndarray,
        boxes: np.ndarray,
        scales: np.ndarray | None,
        sizes: np.ndarray,
    ) -> tuple[RotatedBoxes, dict[int, str]]:
        """To a model, an upright box among rotated ones has the angle 0. Among outlines, its angle is unknown."""
        own, faults = stated[self.name].checked(rows, boxes, scales, sizes)
        rotated = RotatedBoxes.around(own)
        if self.is_asked or are_rectangles(stated["masks"].outlines()):
            outlines, _ = stated["masks"].checked(rows, boxes, scales, sizes)
            rotated.points[~own.present] = RotatedBoxes.around(outlines[~own.present]).points
        if self.is_asked and in_dataset:
            rotated = RotatedBoxes(quadrilaterals.footprints(rotated, xywh_to_corners(boxes)))
        rotated.points[list(faults)] = np.nan
        return rotated, faults

    def augmentation(self, train: Split) -> tuple[dict[str, Any], str]:
        _, _, long, short, degrees = FoundRotated(train.annotations.by_task[self.name].points).as_array().T
        is_oblong, ways = long > _OBLONG * short, np.exp(2j * np.radians(degrees))
        sums = np.zeros(len(train.classes), complex)
        np.add.at(sums, train.labels[is_oblong], ways[is_oblong])
        if np.abs(sums).sum() < ALIGNED * is_oblong.sum():
            return {"data.rotation": 180.0}, "The objects lie in all directions."
        return {"data.rotation": 15.0}, "Most objects lie in about one direction."

    def head(self, config: ModelConfig, finest_channels: int) -> nn.Module:
        from detr.tasks.rotated.head import RotatedHead

        return RotatedHead(config, finest_channels)

    def made_up_targets(self, boxes: Tensor) -> Tensor:
        return boxes.view(-1, 2, 2)[:, [0, 1, 1]] * boxes.new_tensor([[1, 1], [0.5, 0], [0, 0.5]])

    def losses(self, matched: Matched, targets: Sequence[Targets], config: LossConfig) -> dict[str, Tensor]:
        from detr.tasks.regions import in_last_layer

        attempts = matched.outputs.by_task[self.name]
        return in_last_layer(attempts.losses(), config.rotated_weight * attempts.weights, matched)

    def found(self, own: Decoded[np.ndarray], boxes: np.ndarray, window: Window) -> FoundRotated:
        corners = own.further["parallelograms"].reshape(-1, 4, 2).astype(float)
        return FoundRotated.nearest(corners * window.size[::-1] + window.origin)

    def from_results(self, values: Sequence[Any], sizes: np.ndarray) -> FoundRotated:
        return FoundRotated.from_results(values)

    def restored(self, stored: np.ndarray, sizes: np.ndarray) -> FoundRotated:
        return FoundRotated(stored)

    def headings(self) -> list[str]:
        return ["cx", "cy", "long_side", "short_side", "angle"]

    def similarity(self, found: DetectionTable, objects: Annotations, size: Sequence[int]) -> Similarity:
        own = found.by_task[self.name].points
        labelled = quadrilaterals.footprints(objects, xywh_to_corners(objects.boxes))
        return Similarity(
            corners_to_xywh(quadrilaterals.bounds(own)),
            corners_to_xywh(quadrilaterals.bounds(labelled)),
            lambda rows, near: quadrilaterals.ious(own[rows], labelled[near], objects.crowd[near]),
        )

    def errors(self, found: DetectionTable, objects: Annotations) -> tuple[str, np.ndarray]:
        """Between the long sides; or for a box that is nearly square, between the nearest ones."""
        ours, theirs = (FoundRotated(each.by_task[self.name].points).as_array() for each in (found, objects))
        period = np.where(theirs[:, 2] > _OBLONG * theirs[:, 3], 180, 90)
        return "degrees", np.abs((ours[:, 4] - theirs[:, 4] + period / 2) % period - period / 2)

    def gaps(self, one: Mapping[str, np.ndarray], other: Mapping[str, np.ndarray]) -> np.ndarray:
        """Whichever corner each begins with."""
        a, b = one["parallelograms"], other["parallelograms"]
        return np.min([np.abs(a - np.roll(b, first, 2)).max((2, 3)) for first in range(4)], 0)

    def raw_steps(self) -> RawSteps:
        from detr.tasks.rotated.raw import STEPS

        return STEPS
