"""Scoring the model on the validation split, and keeping its latest and its best weights."""

from dataclasses import dataclass, replace

from detr.checkpoints import TrainedModel, save_weights
from detr.console import log
from detr.evaluation.metrics import points, score
from detr.inference.predictor import Predictor
from detr.inference.splits import detect_split
from detr.structures.split import Split
from detr.training.average import Average
from detr.training.position import Position
from detr.training.records import Records
from detr.training.run_folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Validator:
    model: TrainedModel
    average: Average  # its weights are what is scored and saved
    split: Split
    batch_size: int
    reading_threads: int
    folder: RunFolder
    records: Records | None  # on the main process

    def __call__(self, position: Position, epoch: float) -> Position:
        """The position after this evaluation. All processes call this together."""
        model = replace(self.model, module=self.average.module())
        found = detect_split(
            Predictor(model), self.split, batch_size=self.batch_size, workers=self.reading_threads
        )
        metrics = score(self.split, found)
        model = model.with_settings(threshold=metrics.threshold, class_thresholds=metrics.class_thresholds)

        position = position.after_evaluation(metrics.figures)
        is_best = position.best_step == position.step
        scores = ", ".join(f"{key} {points(metrics.figures[key])}" for key in ("AP", "AP50", "AP75"))
        log.info("Epoch %.4g, step %d: %s%s", epoch, position.step, scores, " (best)" if is_best else "")
        if self.records:
            self.records.add("val", position.step, epoch, metrics.figures)
            save_weights(model, self.folder.last)
            if is_best:
                save_weights(model, self.folder.best)
            self.records.add_samples(position.step, self.split, found, metrics.threshold)
            self.records.plot()
        return position
