"""What the importers share: reading another project's tensors safely, and their sizes from their names."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from detr.errors import InputError

_RESNETS = {(2, 2, 2, 2): "resnet18", (3, 4, 6, 3): "resnet34"}
_BOTTLENECK_RESNETS = {(3, 4, 6, 3): "resnet50", (3, 4, 23, 3): "resnet101", (3, 8, 36, 3): "resnet152"}


def read_state_dict(path: Path) -> dict[str, Tensor]:
    try:
        loaded = (
            load_file(path)
            if path.suffix.lower() == ".safetensors"
            else torch.load(path, "cpu", weights_only=True)
        )
    except Exception as error:  # a damaged pickle or archive can raise nearly anything
        if "Unsupported global" in str(error):
            raise InputError(
                f"{path} holds Python objects beside its tensors, and loading those could run code. If you trust "
                "it, open it with torch.load yourself and save the model's state dict alone."
            ) from error
        raise InputError(f"{path} is cut short, or is no weights file. Copy or download it again.") from error
    if isinstance(loaded, dict) and isinstance(loaded.get("model"), dict):
        loaded = loaded["model"]
    if not isinstance(loaded, dict) or not all(
        isinstance(k, str) and torch.is_tensor(v) for k, v in loaded.items()
    ):
        raise InputError(f"{path} is no table of named tensors. Name a detector's weights file.")
    return {name.removeprefix("module."): tensor for name, tensor in loaded.items()}


def count(tensors: Mapping[str, Tensor], prefix: str) -> int:
    """How many numbered modules stand behind `prefix`."""
    pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.")
    return len({found[1] for name in tensors if (found := pattern.match(name))})


def resnet_name(tensors: Mapping[str, Tensor], source: Path) -> str:
    """Which ResNet stands, in torchvision's layout, behind `backbone.body`."""
    depths = tuple(count(tensors, f"backbone.body.layer{stage}") for stage in range(1, 5))
    names: Mapping[tuple[int, ...], str] = (
        _BOTTLENECK_RESNETS if "backbone.body.layer1.0.conv3.weight" in tensors else _RESNETS  # type: ignore[assignment]
    )
    if depths not in names:
        raise InputError(
            f"The backbone in {source} cannot be imported. Use a model with a ResNet-18 to -152."
        )
    return names[depths]
