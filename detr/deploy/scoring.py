"""How good a candidate is beside the float model, and how fast."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.mask import iou as iou_of

from detr.deploy.graph import Feed
from detr.evaluation.metrics import score, score_masks
from detr.inference.backends import Backend
from detr.inference.onnx_backend import OnnxBackend
from detr.inference.predictor import Predictor
from detr.inference.pseudo_labels import confident, with_pseudo_labels
from detr.inference.splits import detect_split
from detr.structures.detections import DetectionTable
from detr.structures.split import Split

_COMPARED = 100  # detections of each image
_TIMING_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 2.0, 7, 200


class Scores(NamedTuple):
    boxes: float
    masks: float | None  # if the model has some

    def loss_against(self, baseline: "Scores") -> float:
        """In points, of whichever loses more."""
        return 100 * max(
            before - after
            for before, after in zip(baseline, self, strict=True)
            if after is not None and before is not None
        )


class Scorer:
    """Scores models on one split: by AP, or by agreement with the float model if it is not `labelled`.

    Agreement is AP at IoU 0.75, with the float model's confident detections for labels. Masks are scored by it
    also where the labels have no outlines.
    """

    def __init__(self, original: Backend, split: Split, labelled: bool) -> None:
        self.labelled = labelled
        self.split = split if labelled else split.with_classes(original.settings.classes)
        found = _detect(original, self.split)
        self._outlined = labelled and bool(split.outlined().any())
        self._with_outlines = self.split
        if not labelled or (original.masks and not self._outlined):
            truth = confident(found, self.split, Predictor(original))
            if not len(truth):  # a model that is sure of nothing is held to its best detection on each image
                truth = found[np.unique(found.images, return_index=True)[1]]
            self._with_outlines = with_pseudo_labels(self.split, truth)
        if not labelled:
            self.split = self._with_outlines
        self.baseline = self._score(found)

    def score(self, model: Backend) -> Scores:
        return self._score(_detect(model, self.split))

    def _score(self, found: DetectionTable) -> Scores:
        boxes = score(self.split, found).figures["AP" if self.labelled else "AP75"] or 0.0
        masks = score_masks(self._with_outlines, found)
        return Scores(boxes, masks.figures["AP" if self._outlined else "AP75"] if masks else None)


class OutputDistance:
    """How far a model's detections on a few images are from the float model's. Unlike AP on so few, this
    grows smoothly with the damage; and the order of the detections does not matter to it."""

    def __init__(self, original: OnnxBackend, split: Split) -> None:
        self._split = split.with_classes(original.settings.classes)
        self._expected = self._best_of_each_image(original)

    def error(self, model: OnnxBackend) -> float:
        total = 0.0
        for a, b in zip(self._expected, self._best_of_each_image(model), strict=True):
            if len(a) and len(b):
                overlap = iou_of(a.boxes, b.boxes, [0] * len(b)) * (a.labels[:, None] == b.labels)
                if a.masks is not None:
                    masks = [each.rles(self._split.sizes) for each in (a, b)]
                    overlap *= (1 + iou_of(*masks, [0] * len(b))) / 2  # an empty mask overlaps nothing
                # What the two share is the lower score times the overlap. The rest of each is the error.
                shared = np.minimum(a.scores[:, None], b.scores) * overlap
                total += a.scores @ (a.scores - shared.max(1)) + b.scores @ (b.scores - shared.max(0))
        return total

    def _best_of_each_image(self, model: OnnxBackend) -> list[DetectionTable]:
        found = _detect(model, self._split)
        return [found[found.images == image][:_COMPARED] for image in range(len(self._split))]


def latencies_ms(runs: Sequence[tuple[Any, Feed]], fewest: int = _FEWEST_RUNS) -> list[float]:
    """The median time of each session on its feed. They take turns, so that other load falls on all alike."""
    rounds: list[list[float]] = []
    while len(rounds) <= fewest or (np.sum(rounds) < _TIMING_SECONDS and len(rounds) <= _MOST_RUNS):
        rounds.append([])
        for session, feed in runs:
            started = time.perf_counter()
            session.run(None, feed)
            rounds[-1].append(time.perf_counter() - started)
    return (1000 * np.median(rounds[1:], axis=0)).tolist()


def _detect(model: Backend, split: Split) -> DetectionTable:
    return detect_split(Predictor(model), split, workers=1)
