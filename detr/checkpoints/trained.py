"""A detector with everything that is needed to use it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from detr.config import ModelConfig
from detr.errors import InputError
from detr.models import Detector, build_model
from detr.structures.classes import Classes
from detr.structures.preprocessing import Preprocessing


@dataclass
class TrainedModel:
    module: Detector
    config: ModelConfig
    classes: Classes
    preprocessing: Preprocessing
    threshold: float | None = None  # the score with the best F1 on the validation split
    class_thresholds: dict[str, float] = field(default_factory=dict)  # likewise, by class name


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
