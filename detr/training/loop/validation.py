"""Scoring the model on the validation split, and keeping its latest and its best weights."""

from dataclasses import dataclass, replace

import numpy as np

from detr.evaluation.metrics import Metrics, points, score, score_shapes
from detr.inference.middle_tiles import MiddleTiles
from detr.inference.predictor import Predictor
from detr.inference.splits import detect_variants
from detr.io.events import log
from detr.runs.position import Position
from detr.runs.records import Records
from detr.runs.run import Run
from detr.structures.detections import DetectionTable
from detr.structures.settings import InferenceSettings, thresholds_of
from detr.structures.split import Split
from detr.tasks import tasks_named
from detr.training.stepping.average import Average
from detr.weights.trained import TrainedModel

_NMS_IOUS = (0.7, 0.5)
_WORTH_A_STEP = 0.002
_BOXES_TO_REFIT = 10  # with fewer, a kept class's old threshold rests on more


@dataclass(frozen=True, kw_only=True)
class Validator:
    model: TrainedModel
    average: Average  # its weights are what is scored and saved
    split: Split
    kept_labels: list[int]  # classes that the split does not label
    pseudo_labelled: Split  # the split, with the old model's boxes of those
    most_tiles: int | None  # of each image
    precision: str
    tries_nms: bool
    batch_size: int
    reading_threads: int
    run: Run
    records: Records | None  # on the main process

    def __call__(self, position: Position, epoch: float) -> Position:
        """The position after this evaluation. All processes call this together."""
        model = replace(self.model, module=self.average.module())
        variants = self._variants()
        predictor = Predictor(model, precision=self.precision)
        tiling, looks = variants[0].tiling, variants
        middle = MiddleTiles.of(tiling, self.most_tiles) if tiling and self.most_tiles else None
        if middle:  # the first variant says where the model looks
            looks = [replace(variants[0], tiling=middle), *variants[1:]]
        tables = detect_variants(
            predictor, self.split, looks, batch_size=self.batch_size, workers=self.reading_threads
        )
        split, pseudo_labelled = self.split, self.pseudo_labelled
        if middle:
            tables = [middle.detections_of(split, table) for table in tables]
            split, pseudo_labelled = middle.labels_of(split), middle.labels_of(pseudo_labelled)
        own = [table[~np.isin(table.labels, self.kept_labels)] for table in tables]
        deciding = [task.name for task in model.module.tasks if task.decides]
        scored = [(score(split, each), score_shapes(split, each.for_tasks(deciding))) for each in own]
        merits = [_merit(*each) for each in scored]
        chosen = max(range(len(variants)), key=lambda n: (merits[n] or 0) - _burden(variants[n]))
        found, (metrics, by_task) = tables[chosen], scored[chosen]
        by_class = metrics.class_thresholds | self._thresholds_of_kept_classes(pseudo_labelled, found)
        settings = replace(variants[chosen], threshold=metrics.threshold, class_thresholds=by_class)
        model = replace(model, settings=settings)

        figures = dict(metrics.figures)
        by_task |= score_shapes(split, own[chosen].for_tasks(own[chosen].by_task.keys() - deciding))
        shapes = {task.singular: by_task[task.name].figures for task in tasks_named(by_task)}
        figures |= {
            f"{name}_{key}": each[key] for name, each in shapes.items() for key in ("AP", "AP50", "AP75")
        }
        position = position.after_evaluation(figures, metrics.max_detections, merits[chosen])
        is_best = position.best_step == position.step
        scores = ", ".join(f"{key} {points(metrics.figures[key])}" for key in ("AP", "AP50", "AP75"))
        scores += "".join(f", {name} AP {points(each['AP'])}" for name, each in shapes.items())
        scores += metrics.cap_note()
        if settings.tiling:
            scores += (
                ", on tiles and the whole picture" if settings.tiling.whole_picture else ", on tiles alone"
            )
        if settings.nms is not None:
            scores += f", with NMS at {settings.nms:g}"
        log.info("Epoch %.4g, step %d: %s%s", epoch, position.step, scores, " (best)" if is_best else "")
        if self.records:
            cap = {"max_detections": metrics.max_detections, "AP_uncapped": metrics.uncapped_ap}
            cap |= {"merit": merits[chosen]} if deciding else {}
            self.records.add("val", position.step, epoch, figures | cap)
            self.run.save_weights(model, is_best)
            least = np.array(thresholds_of(self.split.classes, metrics.threshold, by_class))
            self.records.illustrate(position.step, self.split, found[found.scores >= least[found.labels]])
        return position

    def _thresholds_of_kept_classes(self, pseudo_labelled: Split, found: DetectionTable) -> dict[str, float]:
        """Those at which the model agrees best with the old one; or else the old one's own."""
        if not self.kept_labels:
            return {}
        agreement = score(pseudo_labelled, found[np.isin(found.labels, self.kept_labels)])
        return self.model.settings.class_thresholds | {
            name: threshold
            for name, threshold in agreement.class_thresholds.items()
            if agreement.per_class[name].boxes >= _BOXES_TO_REFIT
        }

    def _variants(self) -> list[InferenceSettings]:
        """The ways of predicting among which the AP decides. The first looks at the most."""
        own = self.model.settings
        tilings = (
            [replace(own.tiling, whole_picture=whole) for whole in (True, False)] if own.tiling else [None]
        )
        limits = (None, *_NMS_IOUS) if self.tries_nms else (own.nms,)
        return [replace(own, tiling=tiling, nms=nms) for tiling in tilings for nms in limits]


def _merit(boxes: Metrics, by_task: dict[str, Metrics]) -> float | None:
    """What decides between weights, and between ways of predicting."""
    scores = [each.uncapped_ap for each in (boxes, *by_task.values()) if each.uncapped_ap is not None]
    return sum(scores) / len(scores) if scores else None


def _burden(settings: InferenceSettings) -> float:
    """The AP that a further step in predicting must gain to be worth taking."""
    steps = (settings.nms is not None) + bool(settings.tiling and settings.tiling.whole_picture)
    return _WORTH_A_STEP * steps
