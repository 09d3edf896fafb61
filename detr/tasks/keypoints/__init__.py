"""Keypoints. Labels are `Poses` and detections `FoundPoses`. A `Skeleton` names the points of a class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from detr.errors import InputError
from detr.tasks.interface import RawSteps, ShapeTask, Similarity, Window
from detr.tasks.keypoints.found import FoundPoses
from detr.tasks.keypoints.poses import Poses as Poses
from detr.tasks.keypoints.similarity import aligned, oks, within_reach
from detr.tasks.keypoints.skeleton import Skeleton, joined_by_class, most_points
from detr.tasks.keypoints.stated import StatedPoses

if TYPE_CHECKING:
    from torch import Tensor, nn

    from detr.config import LossConfig, ModelConfig
    from detr.structures.batch import Targets
    from detr.structures.detections import Decoded, DetectionTable
    from detr.structures.matched import Matched
    from detr.structures.split import Annotations, Split


@dataclass(frozen=True)
class Keypoints(ShapeTask):
    name, singular, label, result_key = "keypoints", "keypoint", "keypoint", "keypoints"
    how_to_label = (
        "Export COCO keypoints, YOLO pose with kpt_shape, or CVAT's skeletons. If a folder has several COCO files, "
        "name those with keypoints in data.train_annotations and data.val_annotations"
    )
    outputs: ClassVar = {"poses": ("batch", "detections", "points", "x_y_score")}
    cap, unlabelled_as_crowd, detail = 20, False, 4

    skeletons: tuple[Skeleton, ...] = ()  # by label

    def as_in(self, config: ModelConfig, classes: int = 0) -> Self:
        try:
            skeletons = tuple(map(Skeleton.from_json, config.skeletons))
        except ValueError as error:
            raise InputError(
                f"model.skeletons is damaged ({error}). Leave it out; a run fills it in."
            ) from None
        return replace(self, skeletons=skeletons + (Skeleton(),) * (classes - len(skeletons)))

    def to_json(self) -> list[dict[str, Any]]:
        return [skeleton.to_json() for skeleton in self.skeletons]

    def from_json(self, value: Any) -> Self:
        if not isinstance(value, list):
            raise ValueError("keypoints should be a list of skeletons")
        return replace(self, skeletons=tuple(map(Skeleton.from_json, value)))

    def stated_shapes(self) -> StatedPoses:
        return StatedPoses()

    def unified(self, splits: Sequence[Split]) -> list[Split]:
        """Each class gets one skeleton, with all the points that its objects have."""
        skeletons = skeletons_of(splits)
        return [
            split.with_shapes(
                self.name, split.annotations.by_task[self.name].arranged(skeletons, split.labels)
            )
            for split in splits
        ]

    def model_keys(self, train: Split) -> dict[str, Any]:
        return {"model.skeletons": [skeleton.to_json() for skeleton in skeletons_of([train])]}

    def augmentation(self, train: Split) -> tuple[dict[str, Any], str]:
        keys: dict[str, Any] = {}
        reasons = []
        skeletons = zip(train.classes.names, skeletons_of([train]), strict=True)
        if unknown := [name for name, skeleton in skeletons if skeleton.mirror() is None]:
            keys["data.flip"] = False
            reasons.append(f"Neither flip_idx nor names say which keypoints of {unknown[0]} a mirror swaps.")
        if train.annotations.by_task[self.name].point_every_way():
            keys["data.rotation"] = 180.0
            reasons.append("The objects lie in all directions.")
        return keys, " ".join(reasons)

    def head(self, config: ModelConfig, finest_channels: int) -> nn.Module:
        from detr.tasks.keypoints.head import KeypointHead

        return KeypointHead(config, self.skeletons, finest_channels)

    def made_up_targets(self, boxes: Tensor) -> Tensor:
        targets = boxes.new_ones(len(boxes), most_points(self.skeletons), 3)
        targets[..., :2] = boxes[:, None, :2]
        return targets

    def losses(self, matched: Matched, targets: Sequence[Targets], config: LossConfig) -> dict[str, Tensor]:
        from detr.tasks.regions import in_last_layer

        attempts = matched.outputs.by_task[self.name]
        return in_last_layer(attempts.losses(), config.keypoint_weight * attempts.weights, matched)

    def found(self, own: Decoded[np.ndarray], boxes: np.ndarray, window: Window) -> FoundPoses:
        triples = own.further["poses"].reshape(-1, most_points(self.skeletons), 3).astype(float)
        triples = triples * (*window.size[::-1], 1) + (*window.origin, 0)
        return FoundPoses.of_classes(triples, own.labels.astype(int), self.skeletons)

    def from_results(self, values: Sequence[Any], sizes: np.ndarray) -> FoundPoses:
        return FoundPoses.from_results(values)

    def restored(self, stored: np.ndarray, sizes: np.ndarray) -> FoundPoses:
        return FoundPoses.restored(stored)

    def headings(self) -> list[str]:
        first, *others = {skeleton.names for skeleton in self.skeletons if skeleton} or [()]
        names = range(most_points(self.skeletons)) if others else first
        return [f"point_{name}_{value}" for name in names for value in ("x", "y", "score")]

    def similarity(self, found: DetectionTable, objects: Annotations, size: Sequence[int]) -> Similarity:
        own, true = found.by_task[self.name], objects.by_task[self.name]

        def between(rows: np.ndarray, near: np.ndarray) -> np.ndarray:
            is_alike = found.labels[rows, None] == objects.labels[near]
            return oks(own[rows], true[near], objects.boxes[near], objects.areas[near], is_alike)

        return Similarity(own.boxes_and_areas()[0], within_reach(true, objects.boxes, objects.areas), between)

    def errors(self, found: DetectionTable, objects: Annotations) -> tuple[str, np.ndarray]:
        groups = aligned(found.by_task[self.name], objects.by_task[self.name])
        distances = [np.linalg.norm(ours - theirs, axis=2).ravel() for _, _, ours, theirs in groups]
        return "pixels", np.concatenate([[], *distances])

    def gaps(self, one: Mapping[str, np.ndarray], other: Mapping[str, np.ndarray]) -> np.ndarray:
        """The mean over the points, since one that has two likely places magnifies any rounding."""
        return np.abs(one["poses"] - other["poses"]).mean((2, 3))

    def raw_steps(self) -> RawSteps:
        from detr.tasks.keypoints.raw import steps

        return steps(self.skeletons)


def skeletons_of(splits: Sequence[Split]) -> list[Skeleton]:
    """For each class, all the points that its objects have in these splits."""
    stated = (
        (label, skeleton)
        for split in splits
        if (poses := split.annotations.by_task.get(Keypoints.name)) is not None
        for skeleton, rows in poses.by_skeleton()
        for label in np.unique(split.labels[rows])
    )
    return joined_by_class(len(splits[0].classes), stated)
