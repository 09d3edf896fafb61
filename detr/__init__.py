"""Train, evaluate and ship DETR-family object detectors.

The names in `__all__`, and those of `detr.config`, are the public interface. They are imported on first
use, so that `import detr` does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from detr.api.deploy import calibration_loader, export, quantize
    from detr.api.evaluation import evaluate
    from detr.api.inference import load
    from detr.api.latency import bench
    from detr.api.training import train
    from detr.errors import InputError, RunError
    from detr.structures.detections import Detections

_HOMES = {
    "Detections": "detr.structures.detections",
    "InputError": "detr.errors",
    "RunError": "detr.errors",
    "bench": "detr.api.latency",
    "calibration_loader": "detr.api.deploy",
    "evaluate": "detr.api.evaluation",
    "export": "detr.api.deploy",
    "load": "detr.api.inference",
    "quantize": "detr.api.deploy",
    "train": "detr.api.training",
}
__all__ = [
    "Detections",
    "InputError",
    "RunError",
    "bench",
    "calibration_loader",
    "evaluate",
    "export",
    "load",
    "quantize",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'detr' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
