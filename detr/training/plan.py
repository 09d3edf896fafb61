"""From what the user asked for to a plan in which nothing is left open. Nothing changes a config after this."""

import math
from dataclasses import dataclass, replace

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from detr.checkpoints import TrainedModel, load_model
from detr.checkpoints.transfer import backbone_fits, joined_classes
from detr.config import Config, load_config
from detr.console import log
from detr.data.loader import largest_input
from detr.losses import Criterion
from detr.models import build_backbone
from detr.structures.split import Split
from detr.training.initial_model import fine_tuned_model, new_model, resumed_model
from detr.training.memory import MemoryProbe, largest_fitting
from detr.training.old_classes import OldClasses
from detr.training.precision import mixed_precision
from detr.training.request import Request
from detr.training.start import Start, agree_on_start

_LEAST_EPOCHS = 4
_EVALUATIONS = 6
_CPU_BATCH, _MOST_AUTO_BATCH = 2, 16


@dataclass(frozen=True)
class Plan:
    request: Request
    config: Config  # as config.yaml records it
    start: Start
    precision: str  # Accelerate's name for what the device really gives
    train: Split  # with the model's classes, and any pseudo-labels
    val: Split
    old_classes: OldClasses
    source: TrainedModel | None  # the model that `train.init_from` names, unless the run is resumed
    inherits_backbone: bool

    @property
    def batch_size(self) -> int:
        return int(self.config.train.batch_size)

    @property
    def epochs(self) -> int:
        settings = self.config.train
        return settings.epochs or max(_LEAST_EPOCHS, math.ceil(settings.samples / len(self.train)))

    @property
    def eval_every(self) -> int:
        return self.config.train.eval_every or math.ceil(self.epochs / _EVALUATIONS)

    def initial_model(self) -> TrainedModel:
        if self.start.checkpoint:
            return resumed_model(self.config, self.start.checkpoint)
        if self.source:
            return fine_tuned_model(self.config, self.train.classes, self.source, self.inherits_backbone)
        return new_model(self.config, self.train.classes, pretrained=self.config.model.backbone.pretrained)


def make_plan(request: Request, state: PartialState) -> Plan:
    """All processes call this together, and get equal plans."""
    start = agree_on_start(request, state)
    config, classes = request.config, request.train.classes
    source, inherits_backbone, old_classes = None, False, OldClasses.none()

    if start.checkpoint:
        config, classes = (
            start.checkpoint.continued_config(request, state.num_processes),
            start.checkpoint.classes,
        )
        old_classes = OldClasses.restored(classes, request.train, start.checkpoint.tensors("old_classes"))
    else:
        if config.train.init_from:
            with state.local_main_process_first():  # one download for each machine
                source = load_model(config.train.init_from, backbone=config.model.backbone.name)
            if config.train.init_mode == "architecture":
                config = _with_architecture_of(source, request)
            if config.train.keep_classes:
                classes = joined_classes(source.classes, classes)
                old_classes = OldClasses.found_by(source, classes, request.train, state.device)
            backbone = build_backbone(config.model.backbone, pretrained=False)
            inherits_backbone = backbone_fits(source.module.backbone, backbone)
        if not inherits_backbone:
            config = _without_frozen_random_layers(config)

    train = old_classes.added_to(request.train.with_classes(classes))
    precision = mixed_precision(config.train.precision, state.device)
    if config.train.batch_size == "auto":
        config = load_config(config, {"train.batch_size": _largest_batch(config, train, precision, state)})
    return Plan(
        request=request,
        config=load_config(config, {"train.output_dir": start.folder.path}),
        start=start,
        precision=precision,
        train=train,
        val=request.val.with_classes(classes),
        old_classes=old_classes,
        source=source,
        inherits_backbone=inherits_backbone,
    )


def _with_architecture_of(source: TrainedModel, request: Request) -> Config:
    """The source's model and input size, but for the keys that the user has set."""
    own, data = request.own_values(base=Config()), request.config.data
    if "data.image_size" not in own:
        data = data.with_resize_rule(source.preprocessing.resize)
    return load_config(replace(request.config, model=source.config, data=data), own)


def _without_frozen_random_layers(config: Config) -> Config:
    backbone = config.model.backbone
    if backbone.pretrained or not (backbone.freeze_norm or backbone.frozen_stride):
        return config
    log.warning("The backbone starts from random weights, so none of it is frozen.")
    return load_config(config, {"model.backbone.freeze_norm": False, "model.backbone.frozen_stride": 0})


def _largest_batch(config: Config, train: Split, precision: str, state: PartialState) -> int:
    if state.device.type != "cuda":
        log.warning("train.batch_size=auto measures a GPU, and there is none. Using %d.", _CPU_BATCH)
        return _CPU_BATCH
    model = new_model(config, train.classes, pretrained=False)
    if config.train.activation_checkpointing:
        model.module.recompute_activations()
    probe = MemoryProbe(
        module=model.module.to(state.device),
        criterion=Criterion(config.model.loss),
        precision=precision,
        boxes=int(train.box_counts().max()),
    )
    size = largest_input(train, config.data, model.preprocessing, batch_size=2)
    # A small dataset needs steps more than it needs a large batch.
    limit = min(_MOST_AUTO_BATCH, len(train) // state.num_processes // 16)
    largest = largest_fitting(lambda images: probe.fits(images, size), limit)
    torch.cuda.empty_cache()
    return min(gather_object([largest]))
