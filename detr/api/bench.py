"""`detr.bench`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch

from detr.api.inference import load
from detr.benchmarks import Case, in_fresh_process, measure, show
from detr.config import Config, load_config
from detr.config.catalogue import PUBLISHED
from detr.config.loading import Overrides, shipped_configs
from detr.deploy.latency import latency_as_export, latency_in_python, latency_of_file
from detr.errors import InputError
from detr.io.events import log
from detr.io.files import write_json
from detr.io.outputs import LATENCY, STEP_TIMES, check_outputs
from detr.runtime.devices import choose_device
from detr.runtime.processes import refuse_unguarded_script
from detr.weights.sources import load_model

_LARGEST_SIDE = 30_000
_SIZE_OF_A_STEP = (800, 1216)


def bench(
    model: str | Path | Config,
    overrides: Overrides = (),
    *,
    size: Sequence[int] | None = None,
    device: str | torch.device | None = None,
    backbone: str | None = None,
    boxes: int = 7,
    runs: int = 2,
    reference: bool = False,
    json: str | Path | None = None,
) -> dict[str, Any]:
    """The time that a model takes for one picture; or the time and memory of a config's training step.

    `latency_ms` is that of an export on one core: of the file, or of the one that `export(raw=True)` would write.
    `predict_ms` is that of `predict`, on `device` and with all threads.

    size: the picture's height and width. By default it fills the model's input, or one tile.
    The other arguments are the options of `detr bench`.
    """
    if isinstance(model, Config) or not _names_a_model(str(model)):
        config = load_config(load_config(model, {"train.batch_size": 1}), overrides)
        height, width = size or _SIZE_OF_A_STEP
        return _of_a_step(Case(config, (height, width), boxes, choose_device(device)), runs, reference, json)
    if overrides or reference:
        raise InputError("A model is timed as it is. Leave out key=value and --reference, or name a config.")
    check_outputs([(json, LATENCY)])
    figures = _of_a_model(model, size, device, backbone)
    if json:
        write_json(Path(json), figures)
    return figures


def _names_a_model(source: str) -> bool:
    path = Path(source).expanduser()
    if source in shipped_configs() or path.suffix.lower() in (".py", ".yaml", ".yml"):
        return False
    return path.exists() or source in PUBLISHED or bool(path.suffix or path.parent.name)


def _of_a_step(case: Case, runs: int, reference: bool, json: str | Path | None) -> dict[str, Any]:
    refuse_unguarded_script()
    if runs < 1:
        raise InputError(f"--runs is {runs}. Give 1 or more.")
    check_outputs([(json, STEP_TIMES)])
    if case.config.train.accumulate > 1:
        log.warning("The measured step has one micro-batch, whatever train.accumulate is.")
    figures = in_fresh_process(measure, case, runs, True)
    try:
        if reference:
            plain = replace(case, config=load_config(case.config, {"model.kernels": "reference"}))
            figures["reference"] = in_fresh_process(measure, plain, runs)
    finally:  # the definitions may not fit in memory where the kernels did
        show(figures)
        if json:
            write_json(Path(json), figures)
    return figures


def _of_a_model(
    model: str | Path, size: Sequence[int] | None, device: str | torch.device | None, backbone: str | None
) -> dict[str, Any]:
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
