"""`detr.bench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch

from detr.api.inference import load
from detr.deploy.latency import latency_as_export, latency_in_python, latency_of_file
from detr.errors import InputError
from detr.io.console import log
from detr.weights import load_model

_LARGEST_SIDE = 30_000


def bench(
    model: str | Path,
    *,
    size: Sequence[int] | None = None,
    device: str | torch.device | None = None,
    backbone: str | None = None,
) -> dict[str, Any]:
    """Print and return the time that `model` takes for one picture.

    `latency_ms` is that of an export on one core: of the file, or of the one that `export(raw=True)` would write.
    `predict_ms` is that of `predict`, on `device` and with all threads.

    size: the picture's height and width. By default it fills the model's input, or one tile.
    """
    if size is not None and not (len(size) == 2 and all(1 <= side <= _LARGEST_SIDE for side in size)):
        raise InputError(f"The size is {size}. Give a picture's height and width, such as 720 1280.")
    picture = (size[0], size[1]) if size else None
    predictor = load(model, device=device, backbone=backbone)
    assert predictor.file is not None
    if predictor.file.suffix.lower() == ".onnx":
        latency = latency_of_file(onnx.load_from_string(predictor.file.read_bytes()), picture)
        log.info("Latency: %s.", latency)
    else:
        latency = latency_as_export(load_model(predictor.file, backbone=backbone), picture)
        log.info("Latency as an export: about %s.", latency)
    predict_ms = latency_in_python(predictor, picture)
    log.info("`predict` takes %.1f ms here, with %d threads.", predict_ms, torch.get_num_threads())
    return {"latency_ms": latency.ms, "predict_ms": predict_ms, "size": list(latency.size)}
