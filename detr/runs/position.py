"""How far a run has come."""

from dataclasses import dataclass, field, replace
from typing import Self

from detr.evaluation.metrics import COCO_CAP


@dataclass(frozen=True)
class Position:
    step: int = 0  # optimizer steps taken
    epoch: int = 0  # the one in progress, from 0
    samples: int = 0  # used of that epoch
    evaluated: int = 0  # the step of the latest evaluation
    best_step: int = 0
    best: dict[str, float | None] = field(default_factory=dict)  # the figures at that step
    stale: int = 0  # evaluations since then
    skipped: int = 0  # steps in a row that were not finite
    max_detections: int = COCO_CAP  # the cap on the best figures
    uncapped_ap: float | None = None  # of the best weights; the mean with those of the tasks that decide

    @property
    def best_ap(self) -> float:
        """What an evaluation must beat."""
        return self.uncapped_ap or 0

    def after_step(self, total_batch: int, steps_per_epoch: int, skipped: bool) -> Self:
        steps = self.samples // total_batch + 1
        epoch_ended = steps >= steps_per_epoch
        return replace(
            self,
            step=self.step + 1,
            epoch=self.epoch + epoch_ended,
            samples=0 if epoch_ended else steps * total_batch,
            skipped=self.skipped + 1 if skipped else 0,
        )

    def after_evaluation(
        self, figures: dict[str, float | None], max_detections: int, uncapped_ap: float | None
    ) -> Self:
        # With no AP to go by, as before the first object is found, the newest weights count as the best.
        if not self.best_ap or (uncapped_ap or 0) > self.best_ap:
            best = replace(self, best=figures, max_detections=max_detections, uncapped_ap=uncapped_ap)
            return replace(best, evaluated=self.step, best_step=self.step, stale=0)
        return replace(self, evaluated=self.step, stale=self.stale + 1)

    def without_best(self) -> Self:
        """For a run that has no best weights, or has lost them. It is due to be evaluated."""
        return replace(self, evaluated=self.step - 1, best_step=0, best={}, uncapped_ap=None, stale=0)
