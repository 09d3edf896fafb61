"""Building a run from its plan, in the order in which mistakes are cheapest to find, and closing it."""

import math
import warnings
from contextlib import ExitStack, suppress

import torch
from accelerate import PartialState

from detr.config import Config
from detr.data.box_sizes import report_input
from detr.data.loader import TrainLoader
from detr.deploy.latency import dearest_picture, latency_as_export, latency_in_python
from detr.errors import RunError
from detr.evaluation.bootstrap import why_rough
from detr.evaluation.metrics import COCO_CAP, counting, headings_of, points
from detr.inference.predictor import Predictor
from detr.io.events import command, duration, log, show_table, silenced
from detr.losses import Criterion
from detr.optimization import Schedule
from detr.runs.folder import own_code, resume_command
from detr.runs.position import Position
from detr.runs.request import Request, Result
from detr.runs.run import Stateful
from detr.runs.trackers import check_trackers, trackers
from detr.runtime.devices import mention_unused_cards
from detr.runtime.precision import available_precision, precision_name, tensor_cores
from detr.runtime.processes import handling_stop_signals, join
from detr.training.loop.callbacks import Listener
from detr.training.loop.engine import Engine
from detr.training.loop.meter import Meter
from detr.training.loop.stopping import Stop, Stopping
from detr.training.loop.validation import Validator
from detr.training.planning.plan import Plan, make_plan
from detr.training.stepping.average import Average
from detr.training.stepping.device_check import UnfitDevice, require_fit_device
from detr.training.stepping.feeding import Feed
from detr.training.stepping.fitting import fit_in_memory, report_fit
from detr.training.stepping.memory import REMEDIES, MemoryProbe
from detr.training.stepping.self_training import SelfTraining
from detr.training.stepping.step import Stepper, build_accelerator, save_memory
from detr.weights.file import load_weights
from detr.weights.trained import TrainedModel

_READING_THREADS_BESIDE_A_GPU = 4
_SECONDS_TO_TIME_AN_EXPORT = 20  # a shorter run is a trial, which should not wait for that


def run(request: Request, listener: Listener) -> Result:
    check_trackers(request.config.train.trackers)
    try:
        return _run(request, listener, cpu=False)
    except UnfitDevice as error:  # which comes before anything is written
        log.warning(
            "A step of this model fails on Apple's GPU (%s), so the run uses the CPU. A newer torch or macOS may help.",
            error,
        )
    return _run(request, listener, cpu=True)


def _run(request: Request, listener: Listener, cpu: bool) -> Result:
    with (
        join(request.config.train.timeout_minutes, cpu) as state,
        silenced(not state.is_main_process),
        tensor_cores(state.device, request.config.train.precision),
        warnings.catch_warnings(),
        ExitStack() as stack,
    ):
        # Accelerate has no other name for it yet.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        # Said of 1×1 convolutions on channels-last maps, where only the strides of axes of size 1 differ.
        warnings.filterwarnings("ignore", "Grad strides do not match")
        if state.device.type == "cpu":
            mention_unused_cards()
        engine = _build(make_plan(request, state), state, stack, listener)
        try:
            with handling_stop_signals(engine.on_signal):
                engine.run()
        except torch.OutOfMemoryError as error:
            raise RunError(
                f"The GPU's memory ran out at step {engine.position.step + 1}. {REMEDIES}"
            ) from error
        if state.is_main_process:
            _summarise(engine)
        return Result(
            folder=engine.plan.run.folder.path, steps=engine.position.step, metrics=engine.position.best
        )


def _build(plan: Plan, state: PartialState, stack: ExitStack, listener: Listener) -> Engine:
    config, folder, on_cpu = plan.config, plan.run.folder, state.device.type == "cpu"
    with state.local_main_process_first():  # one download for each machine
        model = plan.initial_model()
    require_fit_device(model.module, config, state.device)
    module = model.module.to(state.device)
    save_memory(module, config.train)
    criterion = Criterion(config.model.loss, unlabelled=plan.origin.old_classes.unseen)
    accelerator = build_accelerator(
        module,
        state.device,
        plan.precision,
        log_with=trackers(config.train.trackers, folder, plan.run.position.step) or None,
        project_dir=folder.path,
    )
    most_boxes = int(plan.train.box_counts().max())
    probe = MemoryProbe(module=module, criterion=criterion, precision=plan.precision, boxes=most_boxes)
    division = fit_in_memory(probe, config, plan.train, model.preprocessing, state)
    self_training = SelfTraining(plan.train, plan.unlabelled, plan.unlabelled_digests)
    feed = Feed(
        config,
        model,
        plan.train,
        epochs=math.ceil(plan.epochs),
        precision=plan.precision,
        state=state,
        division=division,
        images=self_training.images,
    )
    loader = feed.loader
    stack.callback(feed.close)

    records = plan.run.open(config, accelerator, stack) if state.is_main_process else None
    average = Average(module, config.train.ema)  # before the step wraps and compiles the module
    stepper = Stepper(accelerator, module, criterion, config.train)
    meter = Meter(state.device)
    if checkpoint := plan.run.checkpoint:
        stepper.load_state_dict(checkpoint.tensors("optimizer"))
        average.load_state_dict(checkpoint.tensors("average"))
        meter.load_state_dict(checkpoint.tensors("meter"), checkpoint.meter_names)
        self_training.load_state_dict(checkpoint.tensors("self_training"))
        if self_training.rounds:
            feed.train_on(self_training.labelled())
        log.info("Resuming from %s.", checkpoint.path)
    parts: dict[str, Stateful] = {
        "optimizer": stepper,
        "average": average,
        "meter": meter,
        "old_classes": plan.origin.old_classes,
        "roster": plan.roster,
        "self_training": self_training,
    }

    def save(now: Config, position: Position) -> None:
        plan.run.save_checkpoint(
            now,
            position,
            model=model,
            parts=parts,
            meter_names=meter.names,
            statistics=stepper.earlier_statistics,
        )

    _describe(plan, model, loader, state)
    report_fit(config, module, division)
    return Engine(
        plan=plan,
        accelerator=accelerator,
        model=model,
        feed=feed,
        self_training=self_training,
        schedule=Schedule(
            config.train, max(1, round(plan.epochs * loader.steps_per_epoch)), loader.total_batch
        ),
        stepper=stepper,
        average=average,
        meter=meter,
        stopping=Stopping(config.train.max_minutes),
        records=records,
        validate=Validator(
            model=model,
            average=average,
            split=plan.val,
            kept_labels=plan.origin.old_classes.labels,
            pseudo_labelled=plan.pseudo_labelled_val,
            most_tiles=config.data.val_tiles,
            precision=available_precision(config.train.validation_precision(), state.device, "predict"),
            tries_nms=config.train.nms == "auto",
            batch_size=1 if on_cpu and config.data.crop else plan.batch_size,
            reading_threads=0 if on_cpu else _READING_THREADS_BESIDE_A_GPU,
            run=plan.run,
            records=records,
        ),
        save_checkpoint=save,
        listener=listener,
    )


def _describe(plan: Plan, model: TrainedModel, loader: TrainLoader, state: PartialState) -> None:
    config = plan.config
    if plan.reasons:
        log.info("Chosen for this run; set a key yourself to overrule it:\n%s", "\n".join(plan.reasons))
    report_input(plan.train, config.data.input_scale())
    backbone = " with ".join(filter(None, [config.model.backbone.name, config.model.backbone.context]))
    parameters = sum(parameter.numel() for parameter in model.module.parameters())
    log.info(
        f"Model: {parameters / 1e6:.1f} M parameters, backbone {backbone}, "
        f"precision {precision_name(plan.precision, state.device)}.\n"
        f"Machine: {state.device.type}; processes {state.num_processes}, each with threads "
        f"{torch.get_num_threads()} and workers {loader.workers}.\n"
        f"Schedule: {plan.epochs:g} epochs of {loader.steps_per_epoch:,} steps, "
        f"at a total batch of {loader.total_batch}{'; the clock may change the epochs' * bool(plan.deadline)}."
    )


def _report_latency(engine: Engine) -> None:
    plan = engine.plan
    model = load_weights(plan.run.folder.best, plan.config.model.backbone.name, plan.config.model.kernels)
    picture = dearest_picture(plan.train, plan.config.data.input_scale())
    if plan.request.config.train.latency_ms or engine.stopping.seconds > _SECONDS_TO_TIME_AN_EXPORT:
        with suppress(RunError):  # a backbone that cannot be exported
            log.info("Latency as an export: about %s.", latency_as_export(model, picture))
            return
    device = engine.accelerator.device
    precision = available_precision(plan.config.train.validation_precision(), device, "predict")
    ms = latency_in_python(Predictor(model, device, precision=precision), picture)
    log.info("Latency in PyTorch: %.0f ms, for a picture of %dx%d.", ms, *picture[::-1])


def _summarise(engine: Engine) -> None:
    plan, position, folder = engine.plan, engine.position, engine.plan.run.folder
    seconds = duration(engine.stopping.seconds)
    reason = engine.reason_to_stop()
    assert reason is not None
    log.info("Stopped at step %d after %s: %s.", position.step, seconds, reason.value)
    cap = "" if position.max_detections == COCO_CAP else f", {counting(position.max_detections)}"
    show_table(
        headings_of(position.best, position.max_detections),
        [[points(value) for value in position.best.values()]],
        f"The best weights, from step {position.best_step}, on {plan.val.name}{cap}:",
    )
    if not position.best_step:
        log.warning("Training did not better the weights that it began with, so those stay the best.")
    if rough := why_rough(plan.val):
        log.info("%s", rough)
    if folder.best.is_file():  # a finished run may be resumed after its weights were moved
        _report_latency(engine)
    if plan.train.pictures or plan.val.pictures:  # no command can read a dataset from Python
        log.info("The weights are in %s.", folder.best)
        return
    backbone = ["--backbone", name] if (name := own_code(plan.config).get("model.backbone.name")) else []
    commands = [
        command("detr", "eval", folder.path, "--output", folder.path / "report", *backbone),
        command("detr", "predict", folder.best, plan.val.path(0), *backbone),
    ]
    if reason not in (Stop.COMPLETE, Stop.PATIENCE):
        commands.append(
            resume_command(folder, plan.config, *["train.max_steps=null"] * (reason is Stop.MAX_STEPS))
        )
    log.info("Next:\n  %s", "\n  ".join(commands))
