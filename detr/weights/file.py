"""Our weights file: safetensors, with one JSON header that rebuilds the model. See docs/formats.md."""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from detr import __version__
from detr.config import ModelConfig
from detr.config.loading import model_config_from
from detr.errors import InputError, RunError, first_line
from detr.io.files import replacing
from detr.models.backbones.own import is_import_path
from detr.structures.identity import Lineage
from detr.structures.settings import InferenceSettings
from detr.weights.trained import TrainedModel, rebuild

T = TypeVar("T")

FORMAT_VERSION = 1
HEADER_KEY = "relation_detr"
TRAINING = "training"
"""A checkpoint is a weights file with this key in its header, and more tensors behind `training/`."""

_MODEL = "model"  # beside TRAINING, the other part of a file that has a checksum

_FAULTS = (KeyError, TypeError, ValueError, AttributeError, RecursionError)  # of reading a damaged header


class DamagedFile(InputError):
    """It is not as it was written."""


def save_weights(
    model: TrainedModel,
    path: str | Path,
    training: tuple[Mapping[str, Any], Mapping[str, Tensor]] | None = None,
    in_place_of_own: Mapping[str, Tensor] | None = None,
) -> None:
    """Write the file atomically. `training` holds a checkpoint's further values and tensors."""
    # How the backbone was fetched and which kernels ran belong to a machine, not to the weights.
    backbone = replace(model.config.backbone, weights=None, context_weights=None)
    config = replace(model.config, kernels="auto", backbone=backbone)
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "model": asdict(config),
        **model.settings.to_json(),
    }
    if model.lineage:
        header["lineage"] = model.lineage.to_json()
    tensors = {**model.module.state_dict(), **(in_place_of_own or {})}
    if training:
        header[TRAINING] = training[0]
        tensors |= {f"{TRAINING}/{name}": tensor for name, tensor in training[1].items()}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header["checksums"] = {
        part: _checksum(tensors[name] for name in names) for part, names in _parts(tensors).items()
    }
    try:
        with replacing(Path(path)) as partial:
            partial.touch()
            usual = partial.stat().st_mode  # safetensors makes a file that only its owner can read
            save_file(tensors, partial, {HEADER_KEY: json.dumps(header)})
            with suppress(OSError):  # some mounted drives have no permissions
                partial.chmod(usual)
    except (OSError, SafetensorError) as error:
        cause = "Does another program hold it" if isinstance(error, PermissionError) else "Is the disk full"
        raise RunError(
            f"{path} could not be written ({first_line(error)}). {cause}? Earlier files are whole."
        ) from error


def read_header(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(HEADER_KEY)
    except (SafetensorError, OSError) as error:
        raise DamagedFile(
            f"{path} is cut short, or is no safetensors file ({first_line(error)}). Copy or download it again."
        ) from error
    if text is None:
        raise InputError(
            f"{path} was not written by relation-detr. For a Hugging Face model, name its folder; "
            "for a backbone's weights, set model.backbone.weights."
        )
    try:
        header = json.loads(text)
        newer = header["format_version"] > FORMAT_VERSION
    except _FAULTS as error:
        raise damaged_header(path, error) from error
    if newer:
        raise InputError(
            f"{path} has format version {header['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade relation-detr."
        )
    return header


def verify(path: Path, *, training: bool = False) -> None:
    """Hold the model's tensors, or also a checkpoint's others, against their checksums, if the file has any."""
    stated = read_header(path).get("checksums")
    if stated is None:
        return
    with safe_open(path, "pt") as file:
        parts = _parts(file.keys())
        for part in (_MODEL, TRAINING) if training else (_MODEL,):
            found = _checksum(map(file.get_tensor, parts[part]))
            if not isinstance(stated, dict) or stated.get(part) != found:
                raise DamagedFile(
                    f"{path} is damaged: its tensors are not those that were saved. Copy or download it again. "
                    "If you changed them yourself, take the key checksums out of its header."
                )


def _parts(names: Iterable[str]) -> dict[str, list[str]]:
    parts: dict[str, list[str]] = {_MODEL: [], TRAINING: []}
    for name in sorted(names):
        parts[TRAINING if name.startswith(f"{TRAINING}/") else _MODEL].append(name)
    return parts


def _checksum(tensors: Iterable[Tensor]) -> str:
    """CRC-32, which is several times as fast as a hash: a save may have only seconds."""
    crc = 0
    for tensor in tensors:
        crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def read_tensors(path: Path, prefix: str = "") -> dict[str, Tensor]:
    """The model's tensors; or with a `prefix` such as `training/optimizer/`, those of a checkpoint behind it."""
    with safe_open(path, "pt") as file:
        names = [
            name
            for name in file.keys()  # noqa: SIM118
            if (name.startswith(prefix) if prefix else not name.startswith(f"{TRAINING}/"))
        ]
        # Copies, since Windows cannot replace or delete a file that is still mapped.
        return {name.removeprefix(prefix): file.get_tensor(name).clone() for name in names}


def read_settings(path: Path) -> InferenceSettings:
    return _from_header(path, InferenceSettings.from_json)


def read_lineage(path: Path) -> Lineage | None:
    return _from_header(path, Lineage.from_json)


def read_model_config(path: Path, kernels: str = "auto") -> ModelConfig:
    return _from_header(path, lambda header: model_config_from({**header["model"], "kernels": kernels}))


def _from_header(path: Path, read: Callable[[dict[str, Any]], T]) -> T:
    header = read_header(path)
    try:
        return read(header)
    except (InputError, *_FAULTS) as error:
        raise damaged_header(path, error) from error


def load_weights(path: Path, backbone: str | None = None, kernels: str = "auto") -> TrainedModel:
    settings, config = read_settings(path), read_model_config(path, kernels)
    if is_import_path(config.backbone.name):
        if backbone is None or not is_import_path(backbone):
            raise InputError(
                f"{path} needs the backbone {config.backbone.name}, and a weights file may not import code. If you "
                "trust that code, name it yourself: --backbone, backbone= in Python, or model.backbone.name."
            )
        config.backbone.name = backbone
    verify(path)
    module = rebuild(config, len(settings.classes), read_tensors(path), path)
    return TrainedModel(module, config, settings, read_lineage(path))


def damaged_header(path: Path, error: Exception) -> DamagedFile:
    return DamagedFile(
        f"The header of {path} is damaged, or from a later release ({first_line(error)}). "
        "Copy the file again, or upgrade relation-detr."
    )
