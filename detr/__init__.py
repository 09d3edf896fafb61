"""Train, evaluate and ship DETR-family object detectors.

The names in `__all__`, and those of `detr.config`, are the public interface. They are imported on first
use, so that `import detr` does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from detr.api.bench import bench
    from detr.api.data import check_data, convert_data, download_coco, show_data
    from detr.api.demo import demo
    from detr.api.deploy import calibration_loader, export, quantize
    from detr.api.doctor import doctor
    from detr.api.evaluation import evaluate
    from detr.api.inference import load
    from detr.api.labelling import label
    from detr.api.outlining import outline_data
    from detr.api.prediction import draw, predict
    from detr.api.serving import serve
    from detr.api.thresholding import thresholds
    from detr.api.tracking import track
    from detr.api.training import train
    from detr.cli.printer import print_events
    from detr.errors import InputError, RunError
    from detr.structures.detections import Detections

_HOMES = {
    "bench": "api.bench",
    "check_data": "api.data",
    "convert_data": "api.data",
    "download_coco": "api.data",
    "outline_data": "api.outlining",
    "show_data": "api.data",
    "demo": "api.demo",
    "calibration_loader": "api.deploy",
    "export": "api.deploy",
    "quantize": "api.deploy",
    "doctor": "api.doctor",
    "evaluate": "api.evaluation",
    "load": "api.inference",
    "label": "api.labelling",
    "predict": "api.prediction",
    "draw": "api.prediction",
    "serve": "api.serving",
    "thresholds": "api.thresholding",
    "track": "api.tracking",
    "train": "api.training",
    "print_events": "cli.printer",
    "InputError": "errors",
    "RunError": "errors",
    "Detections": "structures.detections",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'detr' has no attribute {name!r}")
    return getattr(importlib.import_module(f"detr.{_HOMES[name]}"), name)
