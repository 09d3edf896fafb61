"""The training loop: load, step, record, validate, save."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from detr.checkpoints import TrainedModel, save_weights
from detr.config import TrainConfig
from detr.console import Progress, log
from detr.data.loader import TrainLoader
from detr.errors import RunError
from detr.evaluation.metrics import points, score
from detr.inference.predictor import Predictor
from detr.inference.splits import detect_split
from detr.losses import Totals
from detr.optimization import Schedule
from detr.structures.batch import Batch
from detr.structures.split import Split
from detr.training.average import Average
from detr.training.checkpoint import Part, Position, save_checkpoint
from detr.training.old_classes import OldClasses
from detr.training.records import LossMeter, Records
from detr.training.run_folder import RunFolder
from detr.training.step import Stepper
from detr.training.stopping import Stopping

_SKIPS_ALLOWED = 20  # enough for an fp16 scaler to come down from its first scale
_SECONDS_BETWEEN_EPOCH_CHECKPOINTS = 60  # an epoch of a small dataset can be shorter than a save


@dataclass
class Engine:
    config: TrainConfig
    accelerator: Accelerator
    model: TrainedModel
    train: Split
    val: Split
    loader: TrainLoader
    schedule: Schedule
    stepper: Stepper
    average: Average
    old_classes: OldClasses
    meter: LossMeter
    stopping: Stopping
    folder: RunFolder
    records: Records | None  # on the main process
    position: Position
    origin: dict[str, Any]

    def __post_init__(self) -> None:
        self._epochs = self.schedule.total_steps // self.loader.steps_per_epoch
        self._eval_every = self.config.eval_every or -(-self._epochs // 6)
        self._interrupted = self._out_of_time = False
        self._saved_at, self._note = time.monotonic(), ""

    @property
    def parts(self) -> dict[str, Part]:
        return {
            "optimizer": self.stepper,
            "average": self.average,
            "meter": self.meter,
            "old_classes": self.old_classes,
        }

    def run(self) -> None:
        position = self.position
        left = self.schedule.total_steps - self._scheduled_step()
        left = min(left, self.config.max_steps - position.step) if self.config.max_steps else left
        with Progress("Training", position.step + max(0, left), position.step) as progress:
            while not self._interrupted:
                due = position.samples == 0 and position.epoch % self._eval_every == 0
                if position.evaluated < position.step and (due or self.reason_to_stop()):
                    self._save()  # first, so that a kill during a long evaluation loses nothing
                    self._validate()
                    self._save()
                if self.reason_to_stop():
                    return
                self._train_epoch(progress)
        self._save()
        raise RunError(
            f"Interrupted, and saved at step {position.step}. To go on, repeat the command with train.resume=true."
        )

    def reason_to_stop(self) -> str | None:
        config, position = self.config, self.position
        if position.epoch >= self._epochs:
            return "the schedule is complete"
        if config.max_steps and position.step >= config.max_steps:
            return "train.max_steps is reached"
        if config.patience and position.stale >= config.patience:
            return f"{position.stale} evaluations in a row brought no better AP"
        return "train.max_minutes has passed" if self._out_of_time else None

    def _train_epoch(self, progress: Progress) -> None:
        """Until the epoch ends, or there is a reason to stop."""
        config, position, total_batch = self.config, self.position, self.schedule.total_batch
        first = position.samples // total_batch
        with self.loader.epoch(position.epoch, first) as prefetcher:
            batches = iter(prefetcher)
            for step in range(first + 1, self.loader.steps_per_epoch + 1):
                self._step(list(islice(batches, config.accumulate)))
                ended = step == self.loader.steps_per_epoch
                position.step += 1
                position.epoch += ended
                position.samples = 0 if ended else step * total_batch
                stop = self._interrupted or self.reason_to_stop()
                if position.step % config.log_every == 0 or position.step == 1 or self.reason_to_stop():
                    self._record_losses()
                progress.advance(note=f"epoch {position.epoch + (not ended)}/{self._epochs}  {self._note}")
                if stop:
                    return
                if config.checkpoint_every and position.step % config.checkpoint_every == 0:
                    self._save()
        if self._anyone(time.monotonic() - self._saved_at > _SECONDS_BETWEEN_EPOCH_CHECKPOINTS):
            self._save()

    def _step(self, batches: Sequence[Batch]) -> None:
        position = self.position
        own = Totals.of([target for batch in batches for target in batch.targets])
        # One exchange tells every process the step's boxes, and whether any of them wants to stop.
        boxes, interrupted, out_of_time = self._sum(
            own.boxes, self.stopping.interrupted, self.stopping.out_of_time
        )
        self._interrupted, self._out_of_time = bool(interrupted), bool(out_of_time)

        self.schedule.apply(self.stepper.optimizer, self._scheduled_step())
        figures = self.stepper(
            batches, replace(own, boxes=boxes / self.accelerator.num_processes), position.step
        )
        if figures is None:
            self._skipped(batches)
        else:
            position.skipped = 0
            self.meter.add(figures)
            self.average.update(position.step + 1)

    def _skipped(self, batches: Sequence[Batch]) -> None:
        self.position.skipped += 1
        files = ", ".join(
            gather_object([self.train.files[index] for batch in batches for index in batch.indices])
        )
        if self.position.skipped >= min(_SKIPS_ALLOWED, self.schedule.total_steps):
            raise RunError(
                f"The loss or its gradient was not finite for {self.position.skipped} steps in a row, up to step "
                f"{self.position.step + 1} on {files}. Resume with a lower train.lr, or train.precision=fp32."
            )
        if not self.accelerator.scaler:  # with one, this is how the scale is found
            log.warning(
                "Step %d is skipped: its loss or gradient is not finite on %s.", self.position.step + 1, files
            )

    def _record_losses(self) -> None:
        if figures := self.meter.take():
            self._note = f"loss {figures['loss']:.2f}"
            self._record("train", {**figures, "lr": self.schedule.rate(self._scheduled_step() - 1)})

    def _validate(self) -> None:
        position = self.position
        model = replace(self.model, module=self.average.module())
        workers = 0 if self.accelerator.device.type == "cpu" else 4
        table = detect_split(
            Predictor(model), self.val, batch_size=int(self.config.batch_size), workers=workers
        )
        metrics = score(self.val, table)
        model.threshold, model.class_thresholds = metrics.threshold, metrics.class_thresholds

        ap, best = metrics.figures["AP"], position.best.get("AP")
        # With no AP to go by, as before the first object is found, the newest weights count as the best.
        improved = not best or (ap or 0) > best
        position.evaluated, position.stale = position.step, 0 if improved else position.stale + 1
        if improved:
            position.best_step, position.best = position.step, metrics.figures
        scores = ", ".join(f"{key} {points(metrics.figures[key])}" for key in ("AP", "AP50", "AP75"))
        log.info(
            "Epoch %.4g, step %d: %s%s", self._epoch(), position.step, scores, " (best)" if improved else ""
        )
        self._record("val", metrics.figures)
        if self.records:
            for path in [self.folder.last, *([self.folder.best] if improved else [])]:
                save_weights(model, path)
            self.records.add_samples(position.step, self.val, table, metrics.threshold)
            self.records.plot()

    def _save(self) -> None:
        if self.accelerator.is_main_process:
            path = self.folder.checkpoint(self.position.step)
            save_checkpoint(path, self.model, self.position, self.parts, self.origin)
            self.folder.prune(self.config.keep_checkpoints)
        self.accelerator.wait_for_everyone()
        self._saved_at = time.monotonic()

    def _record(self, group: str, figures: dict[str, Any]) -> None:
        if self.records:
            self.records.add(group, self.position.step, self._epoch(), figures)

    def _scheduled_step(self) -> int:
        """The step on the schedule. It is `position.step` unless the run was resumed at another total batch."""
        position = self.position
        return position.epoch * self.loader.steps_per_epoch + position.samples // self.schedule.total_batch

    def _epoch(self) -> float:
        return self._scheduled_step() / self.loader.steps_per_epoch

    def _sum(self, *values: float) -> list[float]:
        if self.accelerator.num_processes == 1:
            return list(values)
        own = torch.tensor(values, dtype=torch.float32, device=self.accelerator.device)
        return self.accelerator.reduce(own, "sum").tolist()

    def _anyone(self, wish: bool) -> bool:
        return bool(self._sum(wish)[0])
