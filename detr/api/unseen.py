"""Keeping the images that a model has trained on out of its score."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from detr.data.formats.layout import usual_name
from detr.data.splitting.identifying import identified, identities_of
from detr.io.events import log, silenced
from detr.runs.folder import RunFolder
from detr.structures.identity import Lineage
from detr.structures.split import Split
from detr.tasks import ShapeTask, tasks_of


@dataclass(frozen=True)
class History:
    """What is known of a model before it runs."""

    lineage: Lineage | None  # None for a file of an older release
    run: RunFolder | None
    tasks: Sequence[ShapeTask]

    @classmethod
    def of(cls, model: Any) -> Self:
        """`model` is what `load` takes or returns."""
        from detr.inference.onnx_file import read_export
        from detr.weights.file import read_lineage, read_model_config
        from detr.weights.locating import locate
        from detr.weights.sources import is_our_weights, load_model

        source = getattr(model, "file", model)
        file = locate(source) if isinstance(source, str | Path) else None
        if file and file.suffix.lower() == ".onnx":
            metadata = read_export(file)[1]
            return cls(metadata.lineage, None, metadata.tasks)
        if file and is_our_weights(file):
            return cls(read_lineage(file), RunFolder.of(source), tasks_of(read_model_config(file)))
        with silenced():  # it is loaded again to run
            detector = model.backend if hasattr(model, "backend") else load_model(source).module
        return cls(Lineage(), None, detector.tasks)

    def has_trained_on(self, split: Split) -> np.ndarray:
        """(N,) bool."""
        lineage = self.lineage or Lineage()
        if self.run and not self.lineage:  # nothing has checked its sketches against this split
            from detr.runs.older_runs import lineage_among  # which imports torch

            lineage = lineage_among(self.run, [split], unseen=identities_of(split))
        return lineage.trained_on(identities_of(split)) if lineage.trained else np.zeros(len(split), bool)

    def has_validated_on(self, split: Split) -> np.ndarray:
        """(N,) bool, for the split of its own run."""
        return self.lineage.validated_on(identities_of(split)) if self.lineage else np.ones(len(split), bool)


def unseen_images(
    split: Split, name: str, histories: Sequence[History], of_a_run: bool
) -> tuple[np.ndarray, int]:
    """The images to score, and how many of them a model has trained on.

    Such images only stay where they are what was asked for: a training split, a run's own validation images, or all.
    """
    trained, dropped = np.zeros((2, len(split)), bool)
    if any(history.lineage != Lineage() for history in histories):
        split = identified(split)
    for place, history in enumerate(histories):
        if (own := history.has_trained_on(split)).any():
            trained |= own
            dropped |= own & ~history.has_validated_on(split) if of_a_run and place == 0 else own
    if usual_name(name).startswith("train") or not split.box_counts()[~dropped].any():
        dropped[:] = False
    if dropped.any():
        log.warning(
            "%d of the %d images are left out, since a model has trained on them.", dropped.sum(), len(split)
        )
    return np.flatnonzero(~dropped), int((trained & ~dropped).sum())
