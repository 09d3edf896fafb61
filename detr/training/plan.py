"""From what the user asked for to a plan in which nothing is left open. Nothing changes a config after this."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from detr.checkpoints import TrainedModel, load_model
from detr.config import Config, load_config, read_config
from detr.console import log, silenced
from detr.data.datasets import count_outlines, limited, training_splits, within_limit
from detr.data.loader import largest_input
from detr.errors import InputError
from detr.losses import Criterion
from detr.structures.split import Split
from detr.training.auto import Choices, Machine, Trial, choose_recipe, choose_tile, fit_length
from detr.training.batch_norm import shares_batch_norm
from detr.training.checkpoint import Checkpoint
from detr.training.finetuning import choose_family_recipe, choose_frozen_norm, with_architecture_of
from detr.training.initial_model import Origin, new_model, resumed_model
from detr.training.memory import MemoryProbe, largest_fitting
from detr.training.old_classes import OldClasses, with_found
from detr.training.precision import training_precision
from detr.training.request import Request
from detr.training.roster import Roster
from detr.training.start import Start, agree_on_start

_EVALUATIONS = 6
_CPU_BATCH, _MOST_AUTO_BATCH = 2, 16


@dataclass(frozen=True)
class Plan:
    request: Request
    config: Config  # as config.yaml records it
    start: Start
    precision: str  # `train.precision`, as far as the device gives it
    train: Split  # with the model's classes, and any pseudo-labels
    val: Split
    pseudo_labelled_val: Split
    roster: Roster
    origin: Origin
    reasons: tuple[str, ...]  # for the keys that were chosen, as lines to print

    @property
    def batch_size(self) -> int:
        return int(self.config.train.batch_size)

    @property
    def epochs(self) -> float:
        return self.config.train.epochs_for(len(self.train))

    @property
    def eval_every(self) -> int:
        return self.config.train.eval_every or math.ceil(self.epochs / _EVALUATIONS)

    def initial_model(self) -> TrainedModel:
        if self.start.checkpoint:
            return resumed_model(self.config, self.start.checkpoint)
        return self.origin.model(self.config)


def make_plan(request: Request, state: PartialState) -> Plan:
    """All processes call this together, and get equal plans."""
    start = agree_on_start(request, state)
    present = Roster.of(request.train, request.val)
    if start.checkpoint:
        roster = start.checkpoint.roster_for(request, present)
        choices, origin = _continued(request, start.checkpoint, state)
    else:
        roster, (choices, origin) = present, _new(request, state)
    request = _with_outlines(request) if choices.config.model.masks else request
    train_places, val_places = roster.places(present)
    train, val = (
        replace(
            _on_the_roster(split, places).with_classes(origin.classes), contrast=choices.config.data.contrast
        )
        for split, places in ((request.train, train_places), (request.val, val_places))
    )
    train = with_found(train, origin.old_classes.found, train_places[train_places >= 0])
    pseudo_labelled_val = with_found(val, origin.old_classes.on_val, val_places[val_places >= 0])

    config = choices.config
    precision = training_precision(config.train.precision, state.device)
    if config.train.batch_size == "auto":
        config = load_config(config, {"train.batch_size": _largest_batch(config, train, precision, state)})
    together = state.num_processes if shares_batch_norm(state) else 1
    config = choose_frozen_norm(config, origin, images=int(config.train.batch_size) * together)
    if config.train.minutes and not start.checkpoint and choices.leaves_open("train.epochs"):
        spent = time.time() - request.started  # a download, which comes next, is not counted
        with state.local_main_process_first(), silenced():
            trial = Trial(config=config, model=origin.model(config), precision=precision, state=state)
        splits = _within_limits(train, val, config)
        choices = fit_length(replace(choices, config=config), trial, *splits, spent=spent)
        config = choices.config
    config = _settled(config, start)
    pseudo_labelled_val = pseudo_labelled_val.select(within_limit(val, config.data.val_limit))
    train, val = _within_limits(train, val, config)
    return Plan(
        request=request,
        config=config,
        start=start,
        precision=precision,
        train=train,
        val=val,
        pseudo_labelled_val=pseudo_labelled_val,
        roster=roster,
        origin=origin,
        reasons=choices.reasons,
    )


def _with_outlines(request: Request) -> Request:
    """The dataset is read again if it is the model of `train.init_from`, and no key, that asks for masks."""
    if request.train.annotations.outlines is not None:
        return request
    if request.train.pictures or request.val.pictures:
        raise InputError(
            "The model has masks, and a dataset from Python gives no outlines. Set model.masks=false."
        )
    with silenced():
        train, val = training_splits(request.config.data, outlines=True)
    count_outlines(train, val, request.config.data)
    return replace(request, train=train, val=val)


def _settled(config: Config, start: Start) -> Config:
    """Without whatever would make a repeat of config.yaml choose again, or begin elsewhere."""
    train = config.train
    values = {
        "train.output_dir": start.folder.path,
        "train.auto": False,
        "train.minutes": None,
        "train.init_mode": "weights" if train.init_mode == "architecture" else train.init_mode,
        "train.resume": train.resume is True,
    }
    return load_config(config, values)


def _on_the_roster(split: Split, places: np.ndarray) -> Split:
    """Without any image that has changed sides: it would be validated on after it was trained on."""
    if (places < 0).all():
        raise InputError(f"None of the run's {split.name} images is left. Restore them, or start a new run.")
    return split if (places >= 0).all() else split.select(np.flatnonzero(places >= 0))


def _within_limits(train: Split, val: Split, config: Config) -> tuple[Split, Split]:
    return limited(train, config.data.train_limit), limited(val, config.data.val_limit)


def _continued(request: Request, checkpoint: Checkpoint, state: PartialState) -> tuple[Choices, Origin]:
    config = checkpoint.continued_config(request, state.num_processes)
    if config.train.minutes:
        raise InputError(
            "A resumed run keeps the schedule that it began with. Repeat its train.minutes; to make it longer, "
            "set train.epochs."
        )
    old_classes = OldClasses.restored(checkpoint.classes, request.train, checkpoint.tensors("old_classes"))
    return Choices(config, own=()), Origin(checkpoint.classes, old_classes)


def _new(request: Request, state: PartialState) -> tuple[Choices, Origin]:
    config, source = request.config, None
    if config.train.init_from:
        with state.local_main_process_first():  # one download for each machine
            source = load_model(config.train.init_from, backbone=config.model.backbone.name)

    own = request.own_values(base=read_config("auto" if config.train.auto else Config()))
    mode = config.train.init_mode
    takes_architecture = mode == "architecture" or (config.train.auto and mode == "weights")
    if source and takes_architecture:
        config = with_architecture_of(source, config, own)
    keys = set(own) if config.train.auto else set(request.overridden)
    choices = Choices(config, own=keys - {"data.tile"} if config.data.tile == "auto" else keys)
    train, val = _within_limits(request.train, request.val, config)
    if config.train.auto:
        choices = choose_recipe(choices, train, val, Machine.measure(state), source)
    if source and takes_architecture:
        insisted = set(own if config.train.auto else request.own_values(base=read_config("finetune")))
        choices = replace(choose_family_recipe(replace(choices, own=insisted), len(train)), own=choices.own)
    choices = choose_tile(choices, train)

    origin = Origin.of(source, choices.config, request.train, request.val, state.device)
    if not origin.inherits_backbone:
        choices = replace(choices, config=_without_frozen_random_layers(choices.config))
    return choices, origin


def _without_frozen_random_layers(config: Config) -> Config:
    backbone = config.model.backbone
    frozen_context = backbone.context and backbone.freeze_context
    if backbone.pretrained or not (backbone.freeze_norm or backbone.frozen_stride or frozen_context):
        return config
    log.warning("The backbone starts from random weights, so none of it is frozen.")
    thawed = {"freeze_norm": False, "frozen_stride": 0} | (
        {"freeze_context": False} if frozen_context else {}
    )
    return load_config(config, {"model.backbone": thawed})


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
