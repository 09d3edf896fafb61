"""From what the user asked for to a plan in which nothing is left open. After this, only the clock changes a config."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from detr.config import Config, load_config
from detr.config.schema import stated_values
from detr.data.datasets import limited, to_train_on, within_limit
from detr.data.loader import largest_input
from detr.data.scale import suits
from detr.data.splitting.identifying import identities_of
from detr.data.splitting.pool import Pool
from detr.data.unlabelled import unlabelled_files, unlabelled_split
from detr.errors import InputError
from detr.io.events import log, silenced
from detr.losses import Criterion
from detr.runs.checkpoint import Checkpoint
from detr.runs.older_runs import lineage_of_source
from detr.runs.request import Request
from detr.runs.roster import Roster
from detr.runs.run import Run
from detr.structures.identity import Identities, Lineage
from detr.structures.split import Split
from detr.tasks import tasks_of
from detr.training.planning.auto import (
    Choices,
    Machine,
    Stopwatch,
    Trial,
    choose_recipe,
    choose_regularization,
    choose_tile,
    fit_length,
    make_room_for_boxes,
    meets_latency,
)
from detr.training.planning.clock import Deadline
from detr.training.planning.finetuning import choose_family_recipe, choose_frozen_norm, with_architecture_of
from detr.training.planning.initial_model import Origin, new_model, resumed_model
from detr.training.planning.old_classes import OldClasses, with_found
from detr.training.planning.precision import training_precision
from detr.training.planning.shapes import as_taught, choose_augmentation, name_unused_shapes
from detr.training.stepping.batch_norm import shares_batch_norm
from detr.training.stepping.memory import MemoryProbe, largest_fitting
from detr.weights.file import read_lineage
from detr.weights.sources import load_model
from detr.weights.trained import TrainedModel

_EVALUATIONS = 6
_TEACHING_SHARE = 0.05  # of train.minutes
_CPU_BATCH, _MOST_AUTO_BATCH = 2, 16


@dataclass(frozen=True)
class Plan:
    request: Request
    config: Config  # as config.yaml records it
    run: Run
    precision: str  # `train.precision`, as far as the device gives it
    train: Split  # with the model's classes, and any pseudo-labels
    val: Split
    pseudo_labelled_val: Split
    unlabelled: Split
    unlabelled_digests: np.ndarray
    roster: Roster
    lineage: Lineage
    origin: Origin
    deadline: Deadline | None  # if the clock steers the run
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
        checkpoint = self.run.checkpoint
        model = resumed_model(self.config, checkpoint) if checkpoint else self.origin.model(self.config)
        return replace(model, lineage=self.lineage)


def make_plan(request: Request, state: PartialState) -> Plan:
    """All processes call this together, and get equal plans."""
    run = Run.agreed_on(request, state)
    checkpoint = run.checkpoint
    choices, source = (_continued(request, checkpoint, state), None) if checkpoint else _new(request, state)
    tasks = [task.name for task in tasks_of(choices.config.model)]
    name_unused_shapes(request.pool, choices)
    pool = request.pool.with_each(
        lambda split: replace(split, annotations=split.annotations.for_tasks(tasks))
    )
    choices, pool = _on_one_scale(choices, pool, source)
    if checkpoint:
        train, val = to_train_on(checkpoint.sides_in(pool, choices.config.data), choices.config.data)
        roster, earlier = checkpoint.roster_of(train, val, pool), read_lineage(checkpoint.path)
        old_classes = OldClasses.restored(
            checkpoint.classes, train, roster.places(train, val)[0], checkpoint.tensors("old_classes")
        )
        origin = Origin(checkpoint.classes, old_classes)
    else:
        named = choices.config.train.init_from
        earlier = source.lineage or lineage_of_source(named, source.classes, pool) if source else None
        train, val = to_train_on(pool.divide(earlier), choices.config.data)
        roster = Roster.of(train, val, pool)
        choices, origin = _chosen(request, choices, source, train, val, state)
    train_places, val_places = roster.places(train, val)
    train, val = train.with_classes(origin.classes), val.with_classes(origin.classes)
    train = with_found(train, origin.old_classes.found, train_places)
    pseudo_labelled_val = with_found(val, origin.old_classes.on_val, val_places)

    config, train = as_taught(choices.config, train, is_resumed=bool(checkpoint))
    precision = training_precision(config.train.precision, state.device)
    if config.train.batch_size == "auto":
        config = load_config(config, {"train.batch_size": _largest_batch(config, train, precision, state)})
    together = state.num_processes if shares_batch_norm(state) else 1
    config = choose_frozen_norm(config, origin, images=int(config.train.batch_size) * together)
    with state.local_main_process_first():
        files = unlabelled_files(config.data.unlabelled_paths, train.contrast)
    deadline, competes = None, origin.competes(config, val)
    if competes:  # so it is evaluated before its first step
        run = replace(run, position=run.position.without_best())
    if config.train.minutes and not run.checkpoint and choices.leaves_open("train.epochs"):
        spent = time.time() - request.started  # a download, which comes next, is not counted
        with state.local_main_process_first(), silenced():
            trial = Trial(config=config, model=origin.model(config), precision=precision, state=state)
        splits = _within_limits(train, val, config)
        choices, deadline = fit_length(
            replace(choices, config=config),
            trial,
            *splits,
            spent=spent,
            evaluates_first=competes,
            unlabelled=len(files),
        )
        config = choices.config
    if config.train.auto:
        choices = choose_regularization(
            replace(choices, config=config), limited(train, config.data.train_limit)
        )
        config = choices.config
    config = _settled(config, run)
    pseudo_labelled_val = pseudo_labelled_val.select(within_limit(val, config.data.val_limit))
    last_epoch = (
        math.ceil(epochs := config.train.epochs_for(len(limited(train, config.data.train_limit)))) - 1
    )
    if files and not (last_epoch and min(config.train.labelling_at, default=1) * epochs <= last_epoch):
        log.warning(
            "data.unlabelled is not used, since no epoch begins after train.labelling_at. Train for longer."
        )
        files = []
    unlabelled = unlabelled_split(
        files, config.data.unlabelled_limit, train, [*filter(None, (val, pool.test))]
    )
    digests = identities_of(unlabelled).digests
    trained = Identities.join(
        [identities_of(limited(train, config.data.train_limit)), identities_of(unlabelled)]
    )
    used = trained, identities_of(val)
    test = identities_of(pool.test) if pool.test else None
    is_known = checkpoint and earlier and earlier.trained_on(identities_of(unlabelled)).all()
    lineage = earlier if earlier and is_known else (earlier or Lineage()).after_run(*used, test)
    # Or every loading worker would be sent the thumbnails.
    train, val = (replace(split, identities=None) for split in _within_limits(train, val, config))
    return Plan(
        request=request,
        config=config,
        run=run,
        precision=precision,
        train=train,
        val=val,
        pseudo_labelled_val=pseudo_labelled_val,
        unlabelled=replace(unlabelled, identities=None),
        unlabelled_digests=digests,
        roster=roster,
        lineage=lineage,
        origin=origin,
        deadline=deadline,
        reasons=choices.reasons,
    )


def _on_one_scale(choices: Choices, pool: Pool, source: TrainedModel | None) -> tuple[Choices, Pool]:
    """`data.contrast=auto` is what was measured on the dataset, or the source's own scale if that suits it."""
    if choices.config.data.contrast == "auto":
        scale = pool.train.contrast
        if source and suits(source.preprocessing.contrast, scale):
            scale = source.preprocessing.contrast
        reason = "Images of more than 8 bits get these values as black and white."
        choices = choices.choose({"data.contrast": scale}, reason if isinstance(scale, tuple) else None)
    return choices, pool.with_each(lambda split: replace(split, contrast=choices.config.data.contrast_rule))


def _settled(config: Config, run: Run) -> Config:
    """Without whatever would make a repeat of config.yaml choose again, or begin elsewhere."""
    train = config.train
    values = {
        "train.output_dir": run.folder.path,
        "train.auto": False,
        "train.minutes": None,
        "train.latency_ms": None,
        "train.init_mode": "weights" if train.init_mode == "architecture" else train.init_mode,
        "train.resume": train.resume is True,
    }
    return load_config(config, values)


def _within_limits(train: Split, val: Split, config: Config) -> tuple[Split, Split]:
    return limited(train, config.data.train_limit), limited(val, config.data.val_limit)


def _continued(request: Request, checkpoint: Checkpoint, state: PartialState) -> Choices:
    config = checkpoint.continued_config(request, state.num_processes)
    if config.train.minutes:
        raise InputError(
            "A resumed run keeps the schedule that it began with. Repeat its train.minutes; to make it longer, "
            "set train.epochs."
        )
    return Choices(config, own=())


def _new(request: Request, state: PartialState) -> tuple[Choices, TrainedModel | None]:
    config, source = request.config, None
    if config.train.init_from:
        with state.local_main_process_first():  # one download for each machine
            source = load_model(config.train.init_from, backbone=config.model.backbone.name)

    own = stated_values(config)
    if source and _takes_architecture(config):
        config = with_architecture_of(source, config, own)
    asks_for_a_choice = {key for key in ("data.tile", "data.contrast") if own.get(key) == "auto"}
    return Choices(config, own=own.keys() - asks_for_a_choice), source


def _takes_architecture(config: Config) -> bool:
    return config.train.init_mode == "architecture" or (
        config.train.auto and config.train.init_mode == "weights"
    )


def _chosen(
    request: Request,
    choices: Choices,
    source: TrainedModel | None,
    train: Split,
    val: Split,
    state: PartialState,
) -> tuple[Choices, Origin]:
    choices = replace(choices, config=as_taught(choices.config, train)[0])
    config, splits = choices.config, _within_limits(train, val, choices.config)
    if config.train.auto:
        choices = _choose_recipe(request, choices, source, *splits, state)
    if source and _takes_architecture(choices.config):
        choices = choose_family_recipe(choices, len(splits[0]))
    choices = make_room_for_boxes(choose_tile(choose_augmentation(choices, train), splits[0]), *splits)

    origin = Origin.of(source, choices.config, train, val, state.device)
    if not origin.inherits_backbone:
        choices = replace(choices, config=_without_frozen_random_layers(choices.config))
    return choices, origin


def _choose_recipe(
    request: Request,
    choices: Choices,
    source: TrainedModel | None,
    train: Split,
    val: Split,
    state: PartialState,
) -> Choices:
    """A source that is too slow for `train.latency_ms` becomes the teacher of a new model."""
    machine, stopwatch = Machine.measure(state), Stopwatch(train, state)
    timer = stopwatch if choices.config.train.latency_ms else None
    if not (source and _takes_architecture(choices.config)):
        return choose_recipe(choices, train, val, machine, None, timer)
    tuned = choose_recipe(choices, train, val, machine, source)
    if timer is None:
        return tuned
    if meets_latency(tuned, timer):
        return tuned.noting(f"Its export will take about {timer(tuned.config)}.")
    keys: dict[str, Any] = {f"model.{task.name}": True for task in tasks_of(choices.config.model)}
    keys["data.contrast"] = choices.config.data.contrast
    config = load_config(request.config, keys | {"train.init_mode": "teacher"})
    student = replace(choices, config=as_taught(config, train)[0])
    seconds = _TEACHING_SHARE * 60 * (choices.config.train.minutes or 0)
    student = student.choose(
        {"train.teacher_images": min(len(train), math.ceil(seconds / stopwatch.seconds_to_predict(source)))},
        f"train.init_from takes {timer(tuned.config)}. So it teaches a faster model.",
    )
    return choose_recipe(student, train, val, machine, None, timer)


def _without_frozen_random_layers(config: Config) -> Config:
    backbone = config.model.backbone
    frozen_context = backbone.context and backbone.freeze_context
    if backbone.pretrained or not (
        backbone.freeze_norm or backbone.frozen_stride or backbone.freeze_depthwise or frozen_context
    ):
        return config
    log.warning("The backbone starts from random weights, so none of it is frozen.")
    thawed = {"freeze_norm": False, "frozen_stride": 0, "freeze_depthwise": False} | (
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
