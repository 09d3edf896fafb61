"""Which parameters train at which learning rate, and by which rule."""

import torch
from torch import nn

from detr.config import TrainConfig
from detr.models import Detector, Role
from detr.optimization.muon import MuonWithAdamW
from detr.structures.roles import is_inside

_LEAST_MUON_SIDE = 64  # thinner matrices are heads and embeddings, which Muon does not suit


def build_optimizer(module: Detector, config: TrainConfig, precision: str = "auto") -> torch.optim.AdamW:
    """Each group keeps its multiplier of the learning rate under "factor", and its parameters' names."""
    factors = {
        Role.PRETRAINED: config.backbone_lr_factor,
        Role.CONTEXT: config.context_lr_factor,
        Role.SAMPLING_OFFSETS: config.offsets_lr_factor,
    }
    roles = {name: role for role in Role for name in module.tensors_with(role)}
    depths = [(f"backbone.{path}", depth) for path, depth in module.backbone.depths().items()]
    groups: dict[tuple[float, float, bool], list[tuple[str, nn.Parameter]]] = {}
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            muon = config.muon_lr > 0 and name not in roles and _is_wide_matrix(parameter)
            factor = config.muon_lr / config.lr if muon else factors.get(roles.get(name), 1.0)  # type: ignore[arg-type]
            factor *= config.backbone_lr_decay ** next((n for path, n in depths if is_inside(name, path)), 0)
            decay = config.weight_decay if parameter.ndim > 1 else 0.0  # norms and biases have one axis
            groups.setdefault((factor, decay, muon), []).append((name, parameter))
    settings = [
        {"params": named, "factor": factor, "lr": config.lr * factor, "weight_decay": decay, "muon": muon}
        for (factor, decay, muon), named in groups.items()
    ]
    return MuonWithAdamW(settings, precision) if config.muon_lr else torch.optim.AdamW(settings, fused=True)


def _is_wide_matrix(parameter: nn.Parameter) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= _LEAST_MUON_SIDE
