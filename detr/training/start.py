"""The model that a new run starts with: fresh, or fine-tuned from another."""

from copy import deepcopy
from dataclasses import replace

import torch

from detr.checkpoints import TrainedModel, load_model
from detr.checkpoints.transfer import backbone_fits, joined_classes, transfer
from detr.config import Config, load_config
from detr.config.schema import keys_of
from detr.console import log
from detr.errors import InputError, did_you_mean
from detr.models import Detector, build_model
from detr.structures.preprocessing import Preprocessing
from detr.training.job import Job


def initial_model(job: Job) -> tuple[TrainedModel, Config, TrainedModel | None]:
    """The model, the config with what was taken from `train.init_from` filled in, and that old model."""
    config, classes, source = deepcopy(job.config), job.train.classes, None
    if config.train.init_from:
        source = load_model(config.train.init_from, backbone=config.model.backbone.name)
        if config.train.init_mode == "architecture":
            config = adopt_architecture(job, source)
        if config.train.keep_classes:
            classes = joined_classes(source.classes, classes)

    def build(pretrained: bool) -> Detector:
        torch.manual_seed(config.train.seed)
        return build_model(config.model, len(classes), pretrained=pretrained)

    if source and backbone_fits(source.module, module := build(pretrained=False)):
        mean, std = source.preprocessing.mean, source.preprocessing.std
    else:
        backbone = config.model.backbone
        if not backbone.pretrained and (backbone.freeze_norm or backbone.frozen_stride):
            log.warning("The backbone starts from random weights, so none of it is frozen.")
            backbone.freeze_norm, backbone.frozen_stride = False, 0
        module = build(backbone.pretrained)
        mean, std = tuple(module.backbone.mean), tuple(module.backbone.std)
    preprocessing = Preprocessing(
        config.data.image_size, config.data.long_side, mean, std, module.pad_multiple
    )
    model = TrainedModel(module, config.model, classes, preprocessing)
    if source:
        report = transfer(source, model, backbone_only=config.train.init_mode == "backbone")
        log.info("Starting from %s:\n%s", config.train.init_from, report.summary())
    return model, config, source


def adopt_architecture(job: Job, source: TrainedModel) -> Config:
    """The source's model and image size, but for the keys that the config or an override sets."""
    chosen = {
        key.name: key.value
        for key, default in zip(keys_of(job.config), keys_of(Config()), strict=True)
        if key.value != default.value or key.name in job.overridden
    }
    data = job.config.data
    if "data.image_size" not in chosen:
        data = replace(
            data, image_size=source.preprocessing.short_side, max_size=source.preprocessing.long_side
        )
    return load_config(replace(job.config, model=source.config, data=data), chosen)


def freeze(module: Detector, parts: list[str]) -> None:
    """A part is a module's name, such as `backbone` or `decoder.layers.0`."""
    for part in parts:
        found = [p for name, p in module.named_parameters() if f"{name}.".startswith(f"{part}.")]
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
