"""Running models over a split, in this process or in several."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from detr.api.inference import load
from detr.data.scored_split import compare_classes
from detr.errors import InputError
from detr.io.events import silenced
from detr.runtime.processes import join, launch
from detr.structures.detections import DetectionTable
from detr.structures.settings import InferenceSettings, Threshold
from detr.structures.split import Split

if TYPE_CHECKING:
    import torch

    from detr.inference.predictor import Predictor


class Detected(NamedTuple):
    table: DetectionTable
    model: InferenceSettings | None  # None for a results file


@dataclass(kw_only=True)
class SplitDetection:
    """It pickles, to be sent to other processes."""

    models: "Sequence[str | Path | Predictor]"
    backbone: str | None
    device: "str | torch.device | None"
    precision: str
    split: Split
    batch_size: int | None
    workers: int
    limit: int
    tile: int | None
    nms: float | None
    threshold: Threshold  # only checked here, before the work

    def run(self, processes: int) -> list[Detected]:
        from detr.weights.locating import locate

        if int(os.environ.get("WORLD_SIZE", "1")) > 1:  # a launcher has started the others already
            return self._run_share()
        named = [model for model in self.models if isinstance(model, str | Path)]
        for model in named:
            locate(model)  # so that a wrong name is refused at once, and a download is made once
        if processes == 1:
            return [self._detect(model, self.device) for model in self.models]
        if str(self.device).startswith(("cuda:", "tensorrt")):
            raise InputError(
                f"Each process takes a GPU of its own, so all cannot have {self.device}. "
                "Leave out --device, and choose the GPUs with CUDA_VISIBLE_DEVICES."
            )
        if len(named) < len(self.models):
            raise InputError(
                "Each process loads the model for itself. Give its path or name, not a predictor."
            )
        return launch(processes, self._run_share)

    def _run_share(self) -> list[Detected]:
        with join(cpu=self._shares_the_cpu()) as state, silenced(not state.is_main_process):
            takes_its_own = self.device is None or str(self.device) == "cuda"
            return [
                self._detect(model, state.device if takes_its_own else self.device) for model in self.models
            ]

    def _shares_the_cpu(self) -> bool:
        """Then the processes may outnumber the GPUs, and leave them alone."""
        if self.device is not None:
            return not str(self.device).startswith("cuda")
        if any(Path(str(model)).suffix.lower() != ".onnx" for model in self.models):
            return False
        from detr.inference.runtimes import has_cuda

        return not has_cuda()

    def _detect(self, model: "str | Path | Predictor", device: "str | torch.device | None") -> Detected:
        from detr.inference.splits import detect_split

        predictor = (
            load(model, device=device, backbone=self.backbone, precision=self.precision)
            if isinstance(model, str | Path)
            else model
        )
        compare_classes(predictor.classes, self.split)
        predictor.settings.with_thresholds(self.threshold)
        count = predictor.checked_batch_size(self.batch_size)
        settings = predictor.settings_with(nms=self.nms, tile=self.tile)
        table = detect_split(
            predictor, self.split, settings, batch_size=count, workers=self.workers, limit=self.limit
        )
        return Detected(table, settings)
