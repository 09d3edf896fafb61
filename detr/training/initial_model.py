"""The model that a run starts with: fresh, fine-tuned from another, or resumed."""

from dataclasses import replace

import torch

from detr.checkpoints import TrainedModel
from detr.checkpoints.transfer import transfer
from detr.checkpoints.weights import load_weights
from detr.config import Config
from detr.console import log
from detr.errors import InputError, did_you_mean
from detr.models import Detector, build_model
from detr.models.roles import is_inside
from detr.structures.classes import Classes
from detr.structures.preprocessing import Preprocessing
from detr.structures.settings import InferenceSettings
from detr.training.checkpoint import Checkpoint


def new_model(config: Config, classes: Classes, *, pretrained: bool) -> TrainedModel:
    torch.manual_seed(config.train.seed)
    module = build_model(config.model, len(classes), pretrained=pretrained)
    preprocessing = Preprocessing(
        resize=config.data.resize_rule(),
        mean=tuple(module.backbone.mean),
        std=tuple(module.backbone.std),
        pad_multiple=module.pad_multiple,
    )
    freeze(module, config.train.freeze)
    return TrainedModel(module, config.model, InferenceSettings(classes=classes, preprocessing=preprocessing))


def fine_tuned_model(
    config: Config, classes: Classes, source: TrainedModel, with_backbone: bool
) -> TrainedModel:
    """`with_backbone` says that the source's backbone fits, so that no other is downloaded."""
    model = new_model(config, classes, pretrained=config.model.backbone.pretrained and not with_backbone)
    if with_backbone:
        own = source.preprocessing
        model = model.with_settings(preprocessing=replace(model.preprocessing, mean=own.mean, std=own.std))
    report = transfer(source, model, backbone_only=config.train.init_mode == "backbone")
    log.info("Starting from %s:\n%s", config.train.init_from, report.summary())
    return model


def resumed_model(config: Config, checkpoint: Checkpoint) -> TrainedModel:
    model = load_weights(checkpoint.path, config.model.backbone.name, config.model.kernels)
    freeze(model.module, config.train.freeze)
    return model.with_settings(preprocessing=replace(model.preprocessing, resize=config.data.resize_rule()))


def freeze(module: Detector, parts: list[str]) -> None:
    """A part is a module's name, such as `backbone` or `decoder.layers.0`."""
    for part in parts:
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
