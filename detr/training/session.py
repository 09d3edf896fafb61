"""Setting a run up, in the order in which its mistakes are cheapest to find, and closing it."""

import math
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState
from accelerate.utils import broadcast_object_list, gather_object

from detr.allocator import return_large_blocks
from detr.checkpoints import TrainedModel
from detr.config import Config
from detr.config.loading import save_config
from detr.console import command, duration, log, logging_to, show_table, silenced
from detr.data.loader import TrainLoader
from detr.errors import InputError, RunError
from detr.evaluation.metrics import points
from detr.losses import Criterion
from detr.optimization import Schedule
from detr.processes import default_workers, handling_stop_signals, join
from detr.training.average import Average
from detr.training.checkpoint import Position, Resumed, origin
from detr.training.engine import Engine
from detr.training.job import Job, Result
from detr.training.memory import REMEDIES, Probe, largest_fitting
from detr.training.old_classes import OldClasses
from detr.training.precision import mixed_precision
from detr.training.records import LossMeter, Records, check_trackers, read_entries, trackers
from detr.training.run_folder import RunFolder, choose_folder
from detr.training.start import freeze, initial_model
from detr.training.step import Stepper
from detr.training.stopping import Stopping

_LEAST_EPOCHS = 4
_CPU_BATCH, _MOST_AUTO_BATCH = 2, 16


def run(job: Job) -> Result:
    check_trackers(job.config.train.trackers)
    with (
        join(job.config.train.timeout_minutes) as state,
        silenced(not state.is_main_process),
        warnings.catch_warnings(),
        ExitStack() as stack,
    ):
        # Accelerate has no other name for it yet.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        # Said of 1×1 convolutions on channels-last maps, where only the strides of axes of size 1 differ.
        warnings.filterwarnings("ignore", "Grad strides do not match")
        folder, checkpoint = _agreed_folder(job, state)
        resumed = Resumed(checkpoint, job, state.num_processes) if checkpoint else None
        model, config, old_classes = _starting_point(job, resumed, state)
        freeze(model.module, config.train.freeze)
        engine = _assemble(job, config, model, old_classes, folder, resumed, state, stack)
        try:
            with handling_stop_signals(engine.stopping.on_signal):
                engine.run()
        except torch.OutOfMemoryError as error:
            raise RunError(
                f"The GPU's memory ran out at step {engine.position.step + 1}. {REMEDIES}"
            ) from error
        _summarise(engine, config)
        return Result(folder.path, engine.position.step, engine.position.best)


def _agreed_folder(job: Job, state: PartialState) -> tuple[RunFolder, Path | None]:
    choice: list[Any] = [None]
    if state.is_main_process:
        try:
            choice = [choose_folder(job.config.train, job.name)]
        except InputError as error:
            choice = [error]
    (outcome,) = broadcast_object_list(choice)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _starting_point(
    job: Job, resumed: Resumed | None, state: PartialState
) -> tuple[TrainedModel, Config, OldClasses]:
    with state.local_main_process_first():  # one download for each machine
        model, config, source = (resumed.model, resumed.config, None) if resumed else initial_model(job)
    old_classes = OldClasses(model.classes, job.train.classes)
    if old_classes.labels and source:
        old_classes.find(source, job.train.with_classes(model.classes), state.device)
    elif old_classes.labels and resumed:
        resumed.restore({"old_classes": old_classes})
    return model, config, old_classes


def _assemble(
    job: Job,
    config: Config,
    model: TrainedModel,
    old_classes: OldClasses,
    folder: RunFolder,
    resumed: Resumed | None,
    state: PartialState,
    stack: ExitStack,
) -> Engine:
    settings, module = config.train, model.module.to(state.device)
    position = resumed.position if resumed else Position()
    train, val = (
        old_classes.added_to(job.train.with_classes(model.classes)),
        job.val.with_classes(model.classes),
    )
    if (most_boxes := int(train.box_counts().max())) > config.model.queries:
        log.warning(
            "An image has %d boxes, but the model has %d queries and cannot find more. Raise model.queries.",
            *(most_boxes, config.model.queries),
        )
    accelerator = _accelerator(config, folder, position, state)
    criterion = Criterion(config.model, old_classes.unseen)
    if settings.activation_checkpointing:
        module.recompute_activations()
        return_large_blocks()

    epochs = settings.epochs or max(_LEAST_EPOCHS, math.ceil(settings.samples / len(train)))
    workers = (
        default_workers(state.device.type == "cpu") if config.data.workers is None else config.data.workers
    )
    make_loader = partial(
        TrainLoader,
        *(train, config.data, model.preprocessing),
        accumulate=settings.accumulate,
        processes=state.num_processes,
        rank=state.process_index,
        seed=settings.seed,
        epochs=epochs,
        device=state.device,
    )
    probe = Probe(accelerator, module, criterion, most_boxes)
    if isinstance(settings.batch_size, str):
        size = make_loader(batch_size=2, workers=0).largest_size()
        settings.batch_size = _automatic_batch(probe, size, len(train) // state.num_processes)
    loader = make_loader(batch_size=settings.batch_size, workers=workers)
    stack.callback(loader.close)
    probe.check(settings.batch_size, loader.largest_size())

    records = None
    if state.is_main_process:
        records = _open_folder(folder, config, resumed, position, accelerator, stack)
    # The other processes learn here if the best weights had to be forgotten.
    (position,) = broadcast_object_list([position])
    total_batch = settings.batch_size * settings.accumulate * state.num_processes
    schedule = Schedule(settings, epochs * loader.steps_per_epoch, total_batch)
    average = Average(module, settings.ema)
    if settings.compile:
        module.compile_layers()
    stepper = Stepper(accelerator, module, criterion, settings)
    engine = Engine(
        *(settings, accelerator, model, train, val, loader, schedule, stepper, average, old_classes),
        *(LossMeter(state.device), Stopping(settings.max_minutes), folder, records, position),
        origin(job, config, state.num_processes),
    )
    if resumed:
        resumed.restore(engine.parts)
        log.info("Resuming from %s.", resumed.path)
    log.info(
        f"Model: {sum(p.numel() for p in module.parameters()) / 1e6:.1f} M parameters, "
        f"backbone {config.model.backbone.name}, precision {accelerator.mixed_precision.replace('no', 'fp32')}.\n"
        f"Machine: {state.device.type}; processes {state.num_processes}, each with threads "
        f"{torch.get_num_threads()} and workers {workers}.\n"
        f"Schedule: {epochs} epochs of {loader.steps_per_epoch:,} steps, at a total batch of {total_batch}.\n"
        f"Run folder: {folder.path}"
    )
    return engine


def _accelerator(config: Config, folder: RunFolder, position: Position, state: PartialState) -> Accelerator:
    exchange = DistributedDataParallelKwargs(
        broadcast_buffers=False,
        # A ResNet is known to use all its parameters; the search costs time.
        find_unused_parameters="resnet" not in config.model.backbone.name,
    )
    accelerator = Accelerator(
        cpu=state.device.type == "cpu",
        mixed_precision=mixed_precision(config.train.precision, state.device),
        log_with=trackers(config.train.trackers, folder, position.step) or None,
        project_dir=folder.path,
        device_placement=False,  # moving the model again could copy it away from under its average
        kwargs_handlers=[exchange],
    )
    if accelerator.gradient_accumulation_steps != 1:
        raise InputError("Leave out accelerate's --gradient_accumulation_steps, and set train.accumulate.")
    return accelerator


def _automatic_batch(probe: Probe, size: tuple[int, int], images: int) -> int:
    if probe.accelerator.device.type != "cuda":
        log.warning("train.batch_size=auto measures a GPU, and there is none. Using %d.", _CPU_BATCH)
        return _CPU_BATCH
    # A small dataset needs steps more than it needs a large batch.
    limit = min(_MOST_AUTO_BATCH, images // 16)
    return min(gather_object([largest_fitting(lambda count: probe.fits(count, size), limit)]))


def _open_folder(
    folder: RunFolder,
    config: Config,
    resumed: Resumed | None,
    position: Position,
    accelerator: Accelerator,
    stack: ExitStack,
) -> Records:
    stack.enter_context(folder.claimed())
    stack.enter_context(logging_to(folder.path / "train.log"))
    if resumed and not folder.checkpoints():  # the run moves to a new folder
        earlier = RunFolder(resumed.path.parent.parent)
        scores = [entry["AP"] or 0 for entry in read_entries(earlier.metrics) if "AP" in entry]
        with_best = earlier.best.is_file() and max(scores, default=None) == (position.best.get("AP") or 0)
        folder.inherit(earlier, with_best)
        if not with_best:
            position.best, position.best_step, position.stale = {}, 0, 0
            position.evaluated = position.step - 1
    config.train.output_dir = str(folder.path)
    save_config(config, folder.path / "config.yaml")
    accelerator.init_trackers("relation-detr")
    for tracker in accelerator.trackers:
        stack.callback(tracker.finish)
    return Records(accelerator, folder, position.step, position.evaluated)


def _summarise(engine: Engine, config: Config) -> None:
    position, best = engine.position, engine.folder.best
    log.info(
        "Stopped at step %d after %s: %s.",
        position.step,
        duration(engine.stopping.seconds),
        engine.reason_to_stop(),
    )
    figures = [points(value) for value in position.best.values()]
    show_table(
        list(position.best),
        [figures],
        f"The best weights, from step {position.best_step}, on {engine.val.name}:",
    )
    log.info(
        "Next:\n  %s\n  %s",
        command("detr", "eval", best, "--data", config.data.root, "--output", engine.folder.path / "report"),
        command("detr", "predict", best, engine.val.path(0)),
    )
