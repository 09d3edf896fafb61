"""The training loop: step, validate, save."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from detr.config import Config
from detr.errors import RunError
from detr.io.events import Progress, log
from detr.losses import LOSS_PREFIX, Totals
from detr.optimization import Schedule
from detr.runs.folder import resume_command
from detr.runs.position import Position
from detr.runs.records import Records
from detr.structures.batch import Batch
from detr.training.loop.callbacks import Event, Listener
from detr.training.loop.meter import Meter
from detr.training.loop.stopping import Stop, Stopping
from detr.training.planning.clock import Clock
from detr.training.planning.plan import Plan
from detr.training.stepping.average import Average
from detr.training.stepping.feeding import Feed
from detr.training.stepping.self_training import SelfTraining
from detr.training.stepping.step import Stepper
from detr.training.stepping.voting import Voters
from detr.weights.trained import TrainedModel

_SKIPS_ALLOWED = 20  # enough for an fp16 scaler to come down from its first scale
_SECONDS_BETWEEN_EPOCH_CHECKPOINTS = 60  # an epoch of a small dataset can be shorter than a save


@dataclass(kw_only=True)
class Engine:
    plan: Plan
    accelerator: Accelerator
    model: TrainedModel
    feed: Feed
    self_training: SelfTraining
    schedule: Schedule
    stepper: Stepper
    average: Average
    meter: Meter
    stopping: Stopping
    records: Records | None  # on the main process
    validate: Callable[[Position, float], Position]
    save_checkpoint: Callable[[Config, Position], None]
    listener: Listener

    def __post_init__(self) -> None:
        self.position = self.plan.run.position
        self._config = self.plan.config.train
        self._steps_per_epoch = self.feed.loader.steps_per_epoch
        deadline = self.plan.deadline if self.accelerator.is_main_process else None
        self._clock = deadline and Clock(deadline, self._steps_per_epoch, self._evaluations_to_come)
        self._interrupted = self._out_of_time = self._long_unsaved = False  # as all processes have agreed
        self._asked_to_stop = False  # likewise
        self._saved_step, self._saved_at = self.position.step, time.monotonic()
        self._loss_note = ""
        self._weights_are_whole = False  # in the part of a step that has not changed them yet
        self._saved_on_signal = False
        self.stepper.before_update = self._close_for_saving

    def run(self) -> None:
        progress = Progress("Training", self._last_step(), self.position.step)
        with progress, ExitStack() as feeding:
            steps = feeding.enter_context(self._steps())
            while True:
                validates = self._validation_is_due()
                if validates or self._checkpoint_is_due():
                    self._save()  # first, so that a kill during a long evaluation loses nothing
                if validates:
                    self.position = self.validate(self.position, self._epoch())
                    self._save()
                    self._notify("evaluation")
                    if self._clock:
                        self._clock.evaluated()
                if self._interrupted:
                    raise RunError(
                        f"Interrupted, and saved at step {self.position.step}. {self._how_to_go_on()}"
                    )
                if self.reason_to_stop():
                    return
                if self._labelling_is_due():
                    feeding.close()
                    self._label()
                    if self._interrupted or self._out_of_time:
                        continue
                    steps = feeding.enter_context(self._steps())
                epoch = self.position.epoch + 1
                caching = self.feed.is_caching_context
                with self._open_for_saving():
                    self._step(next(steps))
                self._record_losses()
                if self._clock:
                    self._clock.stepped(self.position.step)
                progress.total = self._last_step()
                note = f"epoch {epoch}/{self._epochs:.4g}  {self._loss_note}"
                progress.advance(note=note + ("  (caching features)" if caching else ""), typical=not caching)

    def _steps(self) -> closing[Generator[list[Batch]]]:
        # A resume with a larger total batch may find its epoch used up. It then repeats the last step of it.
        first = min(self.position.samples // self.schedule.total_batch, self._steps_per_epoch - 1)
        return closing(
            self.feed.steps(self.position.epoch, first, lambda step: self.schedule.length_at(step))
        )

    def _labelling_is_due(self) -> bool:
        is_time = self.position.epoch and not self.position.samples and len(self.self_training.unlabelled)
        return bool(is_time) and self.schedule.rounds_due(self._scheduled_step()) > self.self_training.rounds

    def _label(self) -> None:
        self._save()
        model = replace(self.model, module=self.average.module())
        teacher = Voters(model, self.plan.precision, may_mirror=self.plan.config.data.flip)

        def must_stop() -> bool:
            flags = self._sum_over_processes(self.stopping.interrupted, self.stopping.out_of_time)
            self._interrupted, self._out_of_time = map(bool, flags)
            return any(flags)

        self.self_training.label(teacher, self.feed.context, self.accelerator.state, must_stop)
        if self._interrupted or self._out_of_time:
            return
        self.self_training.rounds = self.schedule.rounds_due(self._scheduled_step())
        self.feed.train_on(self.self_training.labelled())
        if self._clock:
            self._clock.labelled(self.self_training.rounds)

    def on_signal(self, *_: object) -> None:
        self.stopping.on_signal()
        self._save_if_signalled()

    def reason_to_stop(self) -> Stop | None:
        config, position, epochs = self._config, self.position, self._epochs
        if position.epoch >= epochs or (epochs % 1 and self._scheduled_step() >= self.schedule.total_steps):
            return Stop.COMPLETE
        if config.max_steps and position.step >= config.max_steps:
            return Stop.MAX_STEPS
        if config.patience and position.stale >= config.patience:
            return Stop.PATIENCE
        if self._asked_to_stop:
            return Stop.CALLBACK
        return Stop.MAX_MINUTES if self._out_of_time else None

    @property
    def _config_now(self) -> Config:
        """With the clock's changes."""
        return replace(self.plan.config, train=self.schedule.config)

    @property
    def _epochs(self) -> float:
        return self.schedule.config.epochs_for(len(self.plan.train))

    def _validation_is_due(self) -> bool:
        position = self.position
        if self._interrupted or position.evaluated >= position.step:
            return False
        if self.reason_to_stop() or not position.step:
            return True
        step = self._scheduled_step()
        is_time = position.samples == 0 and position.epoch % self.plan.eval_every == 0
        return is_time and self._evaluations_to_come(step - 1, self.schedule.length_at(step)) > 1

    def _evaluations_to_come(self, step: int, length: int) -> int:
        """A run that the clock steers leaves out one that would come shortly before the last."""
        interval = self.plan.eval_every * self._steps_per_epoch
        latest = length - 1 - (interval // 2 if self.schedule.is_steered else 0)
        return 1 + max(0, latest // interval - step // interval)

    def _checkpoint_is_due(self) -> bool:
        position, every = self.position, self._config.checkpoint_every
        if position.step == self._saved_step:
            return False
        if self._interrupted or self._long_unsaved or (every and position.step % every == 0):
            return True
        is_old = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_EPOCH_CHECKPOINTS
        return position.samples == 0 and bool(self._sum_over_processes(is_old)[0])

    def _step(self, micro_batches: Sequence[Batch]) -> None:
        own = Totals.of([targets for batch in micro_batches for targets in batch.targets])
        long_unsaved = time.monotonic() - self._saved_at > 60 * self._config.checkpoint_minutes
        planned = self.schedule.total_steps
        change = self._clock.length(self.position.step, planned) - planned if self._clock else 0
        # One exchange tells every process the step's boxes, the clock's word, and whether any wants to stop or save.
        boxes, change, *wishes = self._sum_over_processes(  # type: ignore[assignment]
            own.boxes, change, self.stopping.interrupted, self.stopping.out_of_time, long_unsaved
        )
        if change:
            self._change_length(planned + int(change))
        self._interrupted, self._out_of_time, self._long_unsaved = map(bool, wishes)

        self.schedule.apply(self.stepper.optimizer, self._scheduled_step())
        totals = replace(own, boxes=boxes / self.accelerator.num_processes)
        figures = self.stepper(micro_batches, totals, self.position.step)
        self.position = self.position.after_step(
            self.schedule.total_batch, self._steps_per_epoch, skipped=figures is None
        )
        if figures is None:
            self._report_skipped(micro_batches)
        else:
            self.meter.add(figures)
            self.average.update(self.position.step)

    def _change_length(self, length: int) -> None:
        """From the next step on, since this one's samples are drawn already."""
        self.schedule = self.schedule.changed(self.position.step + 1, length, self._steps_per_epoch)
        if self.accelerator.is_main_process:
            self.plan.run.save_config(self._config_now)

    def _report_skipped(self, micro_batches: Sequence[Batch]) -> None:
        position = self.position
        names = self.self_training.images.files
        own = [names[index] for batch in micro_batches for index in batch.indices]
        files = ", ".join(gather_object(own))
        if position.skipped >= min(_SKIPS_ALLOWED, self.schedule.total_steps):
            raise RunError(
                f"The loss or its gradient was not finite for {position.skipped} steps in a row, up to step "
                f"{position.step} on {files}. Resume with a lower train.lr, or train.precision=fp32."
            )
        if not self.accelerator.scaler:  # with one, this is how the scale is found
            log.warning("Step %d is skipped: its loss or gradient is not finite on %s.", position.step, files)

    def _record_losses(self) -> None:
        step = self.position.step
        is_due = step == 1 or step % self._config.log_every == 0 or self.reason_to_stop()
        if is_due and (means := self.meter.take()):
            loss = sum(mean for name, mean in means.items() if name.startswith(LOSS_PREFIX))
            self._loss_note = f"loss {loss:.2f}"
            if self.records:
                learning_rate = self.schedule.learning_rate(self._scheduled_step() - 1)
                self.records.add("train", step, self._epoch(), {"loss": loss, **means, "lr": learning_rate})
            self._notify("step")

    def _notify(self, kind: Literal["step", "evaluation"]) -> None:
        stops = self.records is not None and self.listener(
            Event(
                kind=kind,
                step=self.position.step,
                epoch=self._epoch(),
                metrics=dict(self.records.latest),
                folder=self.plan.run.folder.path,
            )
        )
        self._asked_to_stop |= bool(self._sum_over_processes(stops)[0])

    def _save(self) -> None:
        if self.accelerator.is_main_process:
            self.save_checkpoint(self._config_now, self.position)
        self.accelerator.wait_for_everyone()
        self._saved_step, self._saved_at = self.position.step, time.monotonic()

    @contextmanager
    def _open_for_saving(self) -> Iterator[None]:
        """Around a step. Until its update, the step before it can still be saved: on a signal, or on an error."""
        self._weights_are_whole = True
        try:
            self._save_if_signalled()
            yield
        except Exception:
            if self._save_alone():
                log.info("Saved at step %d. %s", self.position.step, self._how_to_go_on())
            raise
        finally:
            self._close_for_saving()

    def _close_for_saving(self) -> None:
        self._weights_are_whole = False

    def _save_if_signalled(self) -> None:
        """At once: `accelerate launch` kills the run 5 s after a Ctrl-C, and one step can take longer."""
        if self.stopping.interrupted and self._weights_are_whole and not self._saved_on_signal:
            self._saved_on_signal = True
            if self._save_alone():
                log.info("Saved at step %d. Finishing the work in progress.", self.position.step)

    def _save_alone(self) -> bool:
        """With no word to the other processes, which may be gone or in the middle of the step. It never raises."""
        is_new = self.position.step != self._saved_step
        if not (self._weights_are_whole and is_new and self.accelerator.is_main_process):
            return False
        self._close_for_saving()  # a signal's handler must not start a second save inside this one
        try:
            self.save_checkpoint(self._config_now, self.position)
        except Exception as error:
            log.warning("Step %d could not be saved: %s", self.position.step, error)
            return False
        return True

    def _how_to_go_on(self) -> str:
        return f"To go on:\n  {resume_command(self.plan.run.folder, self.plan.config)}"

    def _scheduled_step(self) -> int:
        """The step on the schedule. It is `position.step` unless the run was resumed at another total batch."""
        position = self.position
        return position.epoch * self._steps_per_epoch + position.samples // self.schedule.total_batch

    def _epoch(self) -> float:
        return self._scheduled_step() / self._steps_per_epoch

    def _last_step(self) -> int:
        last = self.position.step + self.schedule.total_steps - self._scheduled_step()
        return max(self.position.step, min(last, self._config.max_steps or last))

    def _sum_over_processes(self, *values: float) -> list[float]:
        if self.accelerator.num_processes == 1:
            return list(values)
        own = torch.tensor(values, dtype=torch.float32, device=self.accelerator.device)
        return self.accelerator.reduce(own, "sum").tolist()
