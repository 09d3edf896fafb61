"""A detector with everything that is needed to use it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from detr.config import ModelConfig
from detr.errors import InputError
from detr.models import Detector, build_model
from detr.structures.classes import Classes
from detr.structures.identity import Lineage
from detr.structures.preprocessing import Preprocessing
from detr.structures.settings import InferenceSettings, Threshold


@dataclass(frozen=True)
class TrainedModel:
    module: Detector
    config: ModelConfig
    settings: InferenceSettings
    lineage: Lineage | None = field(default_factory=Lineage)  # None for a file of an older release

    @property
    def classes(self) -> Classes:
        return self.settings.classes

    @property
    def preprocessing(self) -> Preprocessing:
        return self.settings.preprocessing

    def with_settings(self, **changes: Any) -> Self:
        """The same module, predicting in another way."""
        return replace(self, settings=replace(self.settings, **changes))

    def with_thresholds(self, threshold: Threshold) -> Self:
        return replace(self, settings=self.settings.with_thresholds(threshold))


def rebuild(config: ModelConfig, classes: int, tensors: Mapping[str, Tensor], source: Path) -> Detector:
    """The detector in eval mode, with exactly these tensors: none missing, left over or of another shape."""
    with torch.random.fork_rng(devices=[]):  # loading a model must not move the caller's random numbers
        module = build_model(config, classes)
    # Counters and index tables are not learned, and not every file has them.
    constants = {name: own for name, own in module.state_dict().items() if not own.is_floating_point()}
    wanted, tensors = module.state_dict(), {**constants, **tensors}
    faults = {
        "missing": [name for name in wanted if name not in tensors],
        "left over": [name for name in tensors if name not in wanted],
        "of another shape": [
            name for name in wanted if name in tensors and tensors[name].shape != wanted[name].shape
        ],
    }
    if found := [f"{len(names)} {fault}, such as {names[0]}" for fault, names in faults.items() if names]:
        raise InputError(
            f"{source} does not fit the model that it describes. Its tensors: {'; '.join(found)}. "
            "It is damaged or of an unsupported variant; fetch it again, or use another model."
        )
    module.load_state_dict(tensors)
    return module.eval()
