"""Reading another project's tensors safely, renaming them, and telling a model's sizes from their names."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from detr.errors import InputError
from detr.models.renaming import Rules, rename

_RESNETS = {(2, 2, 2, 2): "resnet18", (3, 4, 6, 3): "resnet34"}
_BOTTLENECK_RESNETS = {(3, 4, 6, 3): "resnet50", (3, 4, 23, 3): "resnet101", (3, 8, 36, 3): "resnet152"}

ATTENTION_RULES: Rules = [
    (r"\.q_proj\.", ".query."),
    (r"\.k_proj\.", ".key."),
    (r"\.(v|value)_proj\.", ".value."),
    (r"\.(o|out|output)_proj\.", ".output."),
    (r"\.sampling_offsets\.", ".offsets."),
    (r"\.attention_weights\.", ".weights."),
]
"""Inside an attention module, all of these projects use the same names."""

_LAYER = r"^((?:en|de)coder\.layers\.\d+)\."
LAYER_RULES: Rules = [
    (rf"{_LAYER}self_attn", r"\1.self_attention"),
    (rf"{_LAYER}(cross|encoder)_attn", r"\1.cross_attention"),
    (rf"{_LAYER}(\w+_attention)_layer_norm", r"\1.\2_norm"),
    (rf"{_LAYER}norm1", r"\1.self_attention_norm"),
    (r"^(decoder\.layers\.\d+)\.norm2", r"\1.cross_attention_norm"),
    (rf"{_LAYER}(norm[23]|(final_)?layer_norm)", r"\1.feedforward_norm"),
    (rf"{_LAYER}(linear1|(mlp\.)?fc1|mlp\.layers\.0)", r"\1.feedforward.layers.0"),
    (rf"{_LAYER}(linear2|(mlp\.)?fc2|mlp\.layers\.1)", r"\1.feedforward.layers.1"),
    *ATTENTION_RULES,
]
"""The parts of a transformer's layer, under their authors' names and those of each release of transformers."""

RESNET_RULES: Rules = [
    *((rf"encoder\.stages\.{n}\.layers", f"layer{n + 1}") for n in range(4)),
    *((rf"\.layer\.{n}\.convolution", f".conv{n + 1}") for n in range(3)),
    *((rf"\.layer\.{n}\.normalization", f".bn{n + 1}") for n in range(3)),
]
"""From the stages of transformers' own ResNets to torchvision's."""


def read_file(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The model's tensors, and whatever else a training checkpoint holds. A moving average is preferred."""
    try:
        # These two only hold attributes, so loading one runs nothing. RF-DETR saves its arguments in them.
        with torch.serialization.safe_globals([Namespace, SimpleNamespace]):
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
    if isinstance(loaded, dict):
        ema: object = loaded.get("ema")
        for table in (ema.get("module") if isinstance(ema, dict) else None, loaded.get("model"), loaded):
            if isinstance(table, dict) and all(
                isinstance(k, str) and torch.is_tensor(v) for k, v in table.items()
            ):
                tensors = {name.removeprefix("module."): tensor for name, tensor in table.items()}
                return tensors, {} if table is loaded else loaded
    raise InputError(f"{path} is no table of named tensors. Name a detector's weights file.")


def new_names(name: str, rules: Rules) -> list[str]:
    """Three for torch's packed attention weights, none if the rules leave nothing, and otherwise one."""
    name = rename(name, rules)
    if "in_proj_" in name:
        return [name.replace("in_proj_", f"{part}.") for part in ("query", "key", "value")]
    return [name] if name else []


def renamed(tensors: Mapping[str, Tensor], rules: Rules) -> dict[str, Tensor]:
    result: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        names = new_names(name, rules)
        result.update(zip(names, tensor.chunk(3) if len(names) == 3 else [tensor], strict=False))
    return result


def has(tensors: Mapping[str, Tensor], prefix: str) -> bool:
    return any(name.startswith(prefix) for name in tensors)


def count(tensors: Mapping[str, Tensor], prefix: str) -> int:
    """How many numbered modules stand behind `prefix`."""
    pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.")
    return len({found[1] for name in tensors if (found := pattern.match(name))})


def resnet_name(tensors: Mapping[str, Tensor], source: Path) -> str:
    """Which ResNet stands, in torchvision's layout, behind `backbone.body`."""
    depths: Any = tuple(count(tensors, f"backbone.body.layer{stage}") for stage in range(1, 5))
    names = _BOTTLENECK_RESNETS if "backbone.body.layer1.0.conv3.weight" in tensors else _RESNETS
    if depths not in names:
        raise InputError(
            f"The backbone in {source} cannot be imported. Use a model with a ResNet-18 to -152."
        )
    return names[depths]
