"""`data.unlabelled`: at times the averaged model labels those images, and the run then trains on them too.

The teacher sees each image whole and undistorted, and the student must find the same on a distorted part of it
(Noisy Student, arXiv 1911.04252). What the teacher doubts is neither taught nor called background.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch import Tensor

from detr.data.joining import concatenated
from detr.inference.pseudo_labels import as_annotations, restored_table, stored_table
from detr.io.events import log, track
from detr.structures.detections import DetectionTable
from detr.structures.split import Split
from detr.training.stepping.context_cache import ContextCache
from detr.training.stepping.voting import Voters

# A teacher is shy of rare classes, and its student would be shyer. So each class's thresholds follow its labels' count.
_TAUGHT, _DOUBTED = 0.9, 2  # times that
_CONFIDENT = (0.3, 0.5)  # the threshold for teaching lies between these scores
_DOUBTFUL = 0.15  # and that for doubt is no higher


@dataclass
class SelfTraining:
    train: Split
    unlabelled: Split
    digests: np.ndarray  # of the unlabelled images
    rounds: int = 0  # of `train.labelling_at`, those that are past
    found: DetectionTable = field(default_factory=DetectionTable.empty)

    @cached_property
    def images(self) -> Split:
        """The labelled ones first."""
        return (
            concatenated("train", {0: self.train, 1: self.unlabelled}) if len(self.unlabelled) else self.train
        )

    def label(
        self,
        teacher: Voters,
        cache: ContextCache | None,
        state: PartialState,
        gives_up: Callable[[], bool] = bool,
    ) -> None:
        """All processes call this together. If it `gives_up`, nothing has changed."""
        count, tables = len(self.unlabelled), [DetectionTable.empty()]
        starts = range(0, count, state.num_processes)
        for start in track(starts, "Labelling data.unlabelled", len(starts)):
            if gives_up():
                return
            image = start + state.process_index
            own = [len(self.train) + image] if image < count else []
            features = cache.of_images(own, state.device) if cache else []
            if own:
                context = partial(cache.view, features[0], own[0], state.device) if cache else None
                tables.append(DetectionTable.of(image, teacher(self.unlabelled.picture(image), context)))
        found = DetectionTable.join(gather_object(tables))
        found = found[np.argsort(found.images, kind="stable")]
        found = found[(found.boxes[:, 2:] > 0).all(1)]
        self.found = found[found.scores > self._least(found, _DOUBTED).clip(max=_DOUBTFUL)[found.labels]]
        sure = int(self._confident().sum())
        log.info(
            f"On {count:,} unlabelled images, {sure:,} objects are taught and {len(self.found) - sure:,} left open."
        )

    def labelled(self) -> Split:
        objects, sure = as_annotations(self.found), self._confident()
        objects = replace(objects, crowd=~sure, labels=np.where(sure, objects.labels, ~objects.labels))
        return self.images.with_more(len(self.train) + self.found.images, objects)

    def _confident(self) -> np.ndarray:
        return self.found.scores > self._least(self.found, _TAUGHT).clip(*_CONFIDENT)[self.found.labels]

    def _least(self, found: DetectionTable, times: float) -> np.ndarray:
        """By label, the score that leaves so many `times` as many objects on an image as the labelled ones have."""
        expected = times * self.train.class_counts() * len(self.unlabelled) / len(self.train)
        least = np.zeros(len(expected))
        for label, count in enumerate(expected.round().astype(int)):
            scores = np.sort(found.scores[found.labels == label])[::-1]
            least[label] = scores[count] if count < len(scores) else 0
        return least

    def state_dict(self) -> dict[str, Tensor]:
        if not len(self.unlabelled):
            return {}
        own = {"rounds": np.array(self.rounds), "digests": self.digests.view(np.int64)}
        return {name: torch.tensor(array) for name, array in (own | stored_table(self.found)).items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        if not np.array_equal(arrays.get("digests", ()), self.digests.view(np.int64)):
            log.warning("This resume is not exact, since data.unlabelled has other images than before.")
        elif arrays:
            self.rounds = int(arrays["rounds"])
            self.found = restored_table(arrays, lambda found: self.unlabelled.sizes[found.images])
