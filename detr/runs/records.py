"""What a run writes down: metrics.jsonl, the trackers, sample predictions and the plot of its curves."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from matplotlib.figure import Figure
from PIL import ImageOps

from detr.errors import RunError, first_line
from detr.io.events import log
from detr.io.files import patiently, replacing, write_text
from detr.losses import LOSS_PREFIX
from detr.runs.folder import RunFolder
from detr.structures.detections import Detections, DetectionTable, xywh_to_corners
from detr.structures.split import Split

_SAMPLES, _SAMPLE_SIDE = 4, 640


def read_entries(path: Path) -> list[dict[str, Any]]:
    """A line that a kill cut short has no newline, and is left out."""
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.is_file() else []
    return [json.loads(line) for line in lines if line.strip()]


class Records:
    """Only the main process has one."""

    def __init__(self, accelerator: Accelerator, folder: RunFolder, step: int, evaluated: int) -> None:
        self._accelerator, self._folder = accelerator, folder
        self.latest: dict[str, Any] = {}  # the figures that were added last
        # Entries from after the checkpoint are about to be made again.
        kept = [e for e in read_entries(folder.metrics) if e["step"] <= (evaluated if "AP" in e else step)]
        write_text(folder.metrics, "".join(json.dumps(entry) + "\n" for entry in kept))

    def add(self, group: str, step: int, epoch: float, figures: dict[str, Any]) -> None:
        self.latest = figures
        try:
            with patiently(lambda: self._folder.metrics.open("a", encoding="utf-8", newline="\n")) as file:
                file.write(json.dumps({"step": step, "epoch": round(epoch, 4), **figures}) + "\n")
        except OSError as error:
            raise RunError(f"{self._folder.metrics} could not be written ({error.strerror}).") from error
        self._accelerator.log(
            {f"{group}/{k}": value for k, value in figures.items() if value is not None}, step
        )

    def illustrate(self, step: int, split: Split, table: DetectionTable) -> None:
        """Samples of the detections in `table`, and the plot. No picture is worth the run."""
        for draw in (partial(self._add_samples, step, split, table), self._plot):
            try:
                draw()
            except Exception as error:
                log.warning("A picture of this evaluation could not be written (%s).", first_line(error))

    def _add_samples(self, step: int, split: Split, table: DetectionTable) -> None:
        for tracker in self._accelerator.trackers:
            if tracker.name == "tensorboard":
                for image in range(min(_SAMPLES, len(split))):
                    found = table[table.images == image]
                    picture = split.picture(image)
                    small = ImageOps.contain(picture, (_SAMPLE_SIDE, _SAMPLE_SIDE))
                    corners = xywh_to_corners(found.boxes) * small.width / picture.width
                    drawn = Detections(
                        boxes=corners, scores=found.scores, labels=found.labels, classes=split.classes
                    ).draw(small)
                    tracker.writer.add_image(
                        f"predictions/{image}", np.asarray(drawn), step, dataformats="HWC"
                    )

    def _plot(self) -> None:
        entries = read_entries(self._folder.metrics)
        figure = Figure(figsize=(12, 3.4), layout="constrained")
        panels = {
            "Training loss": tuple(
                dict.fromkeys(key for entry in entries for key in entry if key.startswith(LOSS_PREFIX))
            ),
            "Validation": ("AP", "AP50", "AP75", *(key for key in entries[-1] if key.endswith("_AP"))),
            "Learning rate": ("lr",),
        }
        for axes, (title, keys) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            for key in keys:
                shown = [entry for entry in entries if entry.get(key) is not None]
                axes.plot(
                    [e["epoch"] for e in shown], [e[key] for e in shown], marker=".", markersize=4, label=key
                )
            axes.set(title=title, xlabel="epoch", ylim=(0, None))
            axes.grid(alpha=0.3)
            if keys:  # a fine-tune is scored before it has any loss
                axes.legend()
        with replacing(self._folder.curves) as unfinished:
            figure.savefig(unfinished, dpi=100)
