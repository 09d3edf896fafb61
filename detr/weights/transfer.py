"""Starting a new detector from a trained one, which may have other classes, queries or architecture."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, cast

import torch

from detr.config import ModelConfig
from detr.errors import InputError
from detr.models import Backbone, Role
from detr.weights.trained import TrainedModel

_LEAST_SHARE = 0.1


@dataclass
class Transfer:
    """What happened to the tensors, by name."""

    loaded: list[str]
    fresh: list[str]
    left_over: list[str]
    share: float  # of the new model's values, the part that was loaded
    kept_classes: list[str]
    new_classes: list[str]
    resized: list[str]

    def summary(self) -> str:
        lines = [f"  loaded: {self.share:.1%} of the model ({_parts(self.loaded)})"]
        lines += [f"  resized: {name}" for name in self.resized]
        if self.fresh:
            lines.append(f"  fresh: {_parts(self.fresh)}")
        if self.left_over:
            lines.append(f"  left over: {_parts(self.left_over)}")
        lines.append(f"  classes kept by name: {_some(self.kept_classes)}; new: {_some(self.new_classes)}")
        return "\n".join(lines)


def backbone_fits(source: Backbone, target: Backbone) -> bool:
    """All or nothing: the layers that a ResNet-18 happens to share with a ResNet-50 are worth nothing."""
    return target.pretrained_shapes().items() <= source.pretrained_shapes().items()


def transformer_fits(source: ModelConfig, target: ModelConfig) -> bool:
    """Otherwise tensors of equal names mean other things."""
    return all(getattr(source, key) == getattr(target, key) for key in ("architecture", "decoder", "width"))


@torch.no_grad()
def transfer(source: TrainedModel, target: TrainedModel, backbone_only: bool = False) -> Transfer:
    """Copy into `target` what fits it."""
    old, new = source.module.state_dict(), target.module.state_dict()
    with_backbone = backbone_fits(source.module.backbone, target.module.backbone)
    with_transformer = transformer_fits(source.config, target.config) and not backbone_only
    offered = {
        name: tensor
        for name, tensor in old.items()
        if name in new and (with_backbone if name.startswith("backbone.") else with_transformer)
    }
    by_class, objectness, by_query, by_name = map(
        target.module.tensors_with, (Role.CLASS_ROWS, Role.OBJECTNESS_ROW, Role.QUERY_ROWS, Role.NAMED_ROWS)
    )

    def fits(name: str) -> bool:
        # These may have other rows.
        first_axis = 1 if name in by_class | objectness | by_query | by_name else 0
        return old[name].shape[first_axis:] == new[name].shape[first_axis:]

    # A layer's bias is of no use without its weight.
    unfit = {_layer(name) for name in offered if not fits(name)}
    loaded = [name for name in offered if _layer(name) not in unfit]
    share = sum(new[name].numel() for name in loaded) / sum(tensor.numel() for tensor in new.values())
    if share < _LEAST_SHARE and not with_backbone:
        raise InputError(
            f"Next to nothing of train.init_from fits this config ({share:.1%}): it is {_outline(source)}, and the "
            f"config asks for {_outline(target)}. Use the config `finetune`, which takes the architecture from it, "
            "or set model.backbone.name to its backbone."
        )

    labels = target.classes.labels_in(source.classes) if with_transformer else [-1] * len(target.classes)
    rows = {row: label for row, label in enumerate(labels) if label >= 0}
    if target.module.has_no_object_row:
        rows[-1] = -1
    resized = []
    for name in loaded:
        if name in objectness:
            new[name][0] = old[name][0]
        elif name in by_class:
            new[name][list(rows)] = old[name][list(rows.values())]
        elif name in by_name:
            owner, _, layer = _layer(name).rpartition(".")
            theirs, ours = (
                cast(Any, each.module.get_submodule(owner)).row_names[layer] for each in (source, target)
            )
            for row, own in enumerate(ours):
                if own in theirs or len(ours) == len(theirs):  # renamed, if they are as many
                    new[name][row] = old[name][theirs.index(own) if own in theirs else row]
        elif name in by_query and len(old[name]) != len(new[name]):
            shared = min(len(old[name]), len(new[name]))
            new[name][:shared] = old[name][:shared]
            resized.append(f"{name} from {len(old[name])} to {len(new[name])} queries")
        else:
            new[name].copy_(old[name])
    return Transfer(
        loaded=loaded,
        fresh=[name for name in new if name not in loaded],
        left_over=[name for name in old if name not in loaded],
        share=share,
        kept_classes=[name for name, label in zip(target.classes.names, labels, strict=True) if label >= 0],
        new_classes=[name for name, label in zip(target.classes.names, labels, strict=True) if label < 0],
        resized=resized,
    )


def _layer(name: str) -> str:
    return re.sub(r"\.(weight|bias)$", "", name)


def _outline(model: TrainedModel) -> str:
    return f"{model.config.architecture} with width {model.config.width} on {model.config.backbone.name}"


def _parts(names: list[str]) -> str:
    counts = Counter(name.partition(".")[0] for name in names)
    return ", ".join(f"{part} {count}" for part, count in counts.items()) + " tensors"


def _some(names: list[str]) -> str:
    return f"{len(names)} ({', '.join(names[:6])}{', …' if len(names) > 6 else ''})" if names else "0"
