"""A model as transformers saves it, from a folder or the hub."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from detr.errors import InputError, RunError, first_line
from detr.io.events import log
from detr.io.hub import hub_file, hub_weights
from detr.weights.importers import original_detr, realtime, relation_detr, rf_detr
from detr.weights.importers.converted import Convert, Foreign, converted_by
from detr.weights.importers.image_processor import following_processor
from detr.weights.importers.tensors import read_file
from detr.weights.trained import TrainedModel

_MODEL_TYPES: dict[str, Convert] = {
    "detr": original_detr.convert,
    "relation_detr": relation_detr.convert,
    "d_fine": realtime.convert,
    "rt_detr": realtime.convert,
    "rt_detr_v2": realtime.convert,
    "rf_detr": rf_detr.convert,
}
_CONFIG, _PROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def download(name: str) -> Path:
    """The cached folder of a model on the hub."""
    try:
        folder = Path(hf_hub_download(name, _CONFIG)).parent
        _settings(folder)  # refuses another kind of model before its weights are fetched
        hub_file(name, _PROCESSOR)
        any(hub_weights(name, file) for file in _WEIGHTS)
    except (InputError, RunError):
        raise
    except Exception as error:
        raise InputError(
            f"{name} is no file or folder here, and could not be fetched from the Hugging Face hub "
            f"({first_line(error)}). Check the path or the name, and the network."
        ) from error
    return folder


def import_huggingface(folder: Path) -> TrainedModel:
    settings = _settings(folder)
    file = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    if file is None:
        raise InputError(f"{folder} holds neither {' nor '.join(_WEIGHTS)}. Copy or download it again.")
    foreign = Foreign(path=folder, tensors=read_file(file)[0], settings=settings)
    kind = settings["model_type"]
    converted = converted_by(_MODEL_TYPES[kind], foreign, f"a {kind} for object detection")

    usual, processor = converted.preprocessing, folder / _PROCESSOR
    if processor.is_file():
        preprocessing = following_processor(usual, _read_json(processor), processor)
        return replace(converted, preprocessing=preprocessing).model(file)
    log.warning(
        "%s has no %s, so images get what is usual for %s: %s to %d×%d, %s normalised. If the model was trained "
        "otherwise, save its image processor into the folder.",
        *(folder, _PROCESSOR, kind, "stretched" if usual.stretch else "fitted", *usual.resize.sides),
        "and" if any(usual.mean) else "and not",
    )
    return converted.model(file)


def _settings(folder: Path) -> dict[str, Any]:
    settings = {"model_type": "detr"} | _read_json(folder / _CONFIG)
    if str(settings["model_type"]) not in _MODEL_TYPES:
        raise InputError(
            f"{folder / _CONFIG} has model_type={settings['model_type']}, and only {', '.join(_MODEL_TYPES)} can be "
            "imported. Name one of those, such as facebook/detr-resnet-50."
        )
    return settings


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path} is no JSON object ({first_line(error)}). Copy or download it again."
        ) from error
