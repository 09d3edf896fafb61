"""The model that a run starts with: fresh, fine-tuned from another, or resumed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from detr.config import Config, TrainConfig
from detr.errors import InputError, did_you_mean
from detr.inference.selection import least_scores
from detr.io.events import log
from detr.models import Detector, build_backbone, build_model
from detr.runs.checkpoint import Checkpoint
from detr.structures.classes import Classes
from detr.structures.detections import DetectionTable
from detr.structures.preprocessing import Preprocessing
from detr.structures.roles import is_inside
from detr.structures.settings import InferenceSettings
from detr.structures.split import Split
from detr.structures.tiling import Tiling
from detr.tasks import tasks_of
from detr.training.planning.old_classes import OldClasses
from detr.training.planning.teacher import missed_objects
from detr.weights.file import load_weights
from detr.weights.trained import TrainedModel
from detr.weights.transfer import backbone_fits, transfer, transformer_fits


@dataclass(frozen=True)
class Origin:
    """What a new model is made from."""

    classes: Classes
    old_classes: OldClasses
    source: TrainedModel | None = None  # the model that `train.init_from` names
    inherits_backbone: bool = False  # its backbone fits, so no other is downloaded

    @classmethod
    def of(
        cls, source: TrainedModel | None, config: Config, train: Split, val: Split, device: torch.device
    ) -> Self:
        """All processes call this together."""
        if source is None:
            return cls(train.classes, OldClasses.none())
        classes = train.classes.joined(source.classes) if config.train.keep_classes else train.classes
        backbone = build_backbone(config.model.backbone, pretrained=False)
        old_classes = OldClasses.found_by(source, classes, train, val, device)
        inherits_backbone = backbone_fits(source.module.backbone, backbone)
        if config.train.init_mode == "teacher":
            # The dataset's classes come first in `classes`, so their labels hold.
            missed = missed_objects(source, train, config.train.teacher_images, device)
            if tables := [table for table in (old_classes.found, missed) if len(table)]:
                old_classes = replace(old_classes, found=DetectionTable.join(tables))
        return cls(classes, old_classes, source, inherits_backbone)

    def competes(self, config: Config, val: Split) -> bool:
        """Whether the starting weights can detect something of `val`, and so could be the run's best."""
        if not (self.source and self.inherits_backbone) or config.train.init_mode == "backbone":
            return False
        if not all(getattr(self.source.config, task.name) for task in tasks_of(config.model)):
            return False  # a new head has learnt nothing yet
        known = np.array(val.classes.labels_in(self.source.classes)) >= 0
        return transformer_fits(self.source.config, config.model) and bool(val.class_counts()[known].any())

    def model(self, config: Config) -> TrainedModel:
        pretrained = config.model.backbone.pretrained and not self.inherits_backbone
        model = new_model(config, self.classes, pretrained=pretrained)
        if self.source is None:
            return model
        if self.inherits_backbone:
            own = self.source.preprocessing
            model = model.with_settings(
                preprocessing=replace(model.preprocessing, mean=own.mean, std=own.std)
            )
        # A kept class keeps its threshold, until a validation finds enough of it to choose another.
        least, old_labels = least_scores(self.source.settings), self.classes.labels_in(self.source.classes)
        kept = {
            self.classes.names[label]: float(least[old_labels[label]])
            for label in self.old_classes.labels
            if old_labels[label] >= 0
        }
        model = model.with_settings(class_thresholds=kept)
        if config.train.init_mode == "teacher" and not self.inherits_backbone:
            return model
        report = transfer(self.source, model, backbone_only=config.train.init_mode == "backbone")
        log.info("Starting from %s:\n%s", config.train.init_from, report.summary())
        return model


def new_model(config: Config, classes: Classes, *, pretrained: bool) -> TrainedModel:
    torch.manual_seed(config.train.seed)
    module = build_model(config.model, len(classes), pretrained=pretrained)
    preprocessing = Preprocessing(
        resize=config.data.resize_rule(),
        mean=tuple(module.backbone.mean),
        std=tuple(module.backbone.std),
        pad_multiple=module.pad_multiple,
    )
    freeze(module, config.train)
    settings = InferenceSettings(classes=classes, preprocessing=preprocessing)
    return _predicting_as_in(config, TrainedModel(module, config.model, settings))


def resumed_model(config: Config, checkpoint: Checkpoint) -> TrainedModel:
    model = load_weights(checkpoint.path, config.model.backbone.name, config.model.kernels)
    freeze(model.module, config.train)
    return _predicting_as_in(config, model)


def _predicting_as_in(config: Config, model: TrainedModel) -> TrainedModel:
    return model.with_settings(
        preprocessing=replace(
            model.preprocessing, resize=config.data.resize_rule(), contrast=config.data.contrast_rule
        ),
        tiling=Tiling(config.data.tile_side) if config.data.tile_side else None,
        nms=None if config.train.nms == "auto" else config.train.nms,
    )


def freeze(module: Detector, config: TrainConfig) -> None:
    """A part is a module's name, such as `backbone` or `decoder.layers.0`."""
    module.keeps_statistics = config.freeze_norm is True
    for part in config.freeze:
        found = [parameter for name, parameter in module.named_parameters() if is_inside(name, part)]
        if not found:
            tops = list(dict.fromkeys(name.partition(".")[0] for name, _ in module.named_parameters()))
            raise InputError(
                f"train.freeze names {part}, which the model lacks.{did_you_mean(part, tops)} "
                f"Choose from {', '.join(tops)}, or a dotted name inside one."
            )
        for parameter in found:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("train.freeze leaves nothing to train. Take a part out of it.")
