"""The model's size, its convolutional backbone, and what of it is frozen."""

import math
from typing import Any

from detr.config import read_config
from detr.config.schema import values_of
from detr.training.planning.auto.choices import Choices
from detr.training.planning.auto.input_size import context_flop
from detr.training.planning.auto.profile import DataProfile

_FLOP_A_PIXEL = 1e5  # of a training step, without the ViT
_WIDER_FROM = 2.5e14  # FLOP: 15 to 40 minutes of two cores
# A step of the largest plan takes about four times as long as one of the middle plan. In equal times, it draws
# level a little short of this many samples. It then gains 3 points as they double, and the middle plan less than 1.
_SAMPLES_TO_THAW, _EPOCHS_TO_THAW = 15_000, 12

_MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"
_LONG_BOX = 128  # input pixels: beyond it, the backbone's last stage repays its time
_TO_STRIDE_16 = {"model.backbone.last_stride": 16}
_THAWED = {"model.backbone.frozen_stride": 0, "model.backbone.freeze_context": False}
# In a short run a MobileNet learns as much with these fixed, and their gradients are saved.
_FROZEN_MOBILENET = {
    "model.backbone.frozen_stride": 8,
    "model.backbone.freeze_norm": True,
    "model.backbone.freeze_depthwise": True,
}
_THAWED_MOBILENET = dict.fromkeys(_FROZEN_MOBILENET, False) | {"model.backbone.frozen_stride": 0}
_MOBILENET_LR_FACTOR = 0.15


def choose_capacity(choices: Choices, data: DataProfile, side: float, budget: float) -> Choices:
    if _can_train_everything(choices, data, side, budget):
        values = of_width(192, choices) | {"model.decoder_layers": 3} | _TO_STRIDE_16 | _THAWED
        choices = choices.choose(values, "There is time to train a larger model, and all of it.")
    elif budget >= _WIDER_FROM:
        choices = choices.choose(of_width(128, choices) | _TO_STRIDE_16, "There is time for a larger model.")
    else:
        choices = choices.choose(of_width(choices.config.model.width, choices))
        if not choices.config.model.backbone.context:
            return choose_mobilenet(choices, data, side, budget)
    return _choose_maps(choices)


def choose_mobilenet(choices: Choices, data: DataProfile, side: float, budget: float) -> Choices:
    """Unless the user has a backbone, or the weights of one."""
    if choices.leaves_open("model.backbone.name", "model.backbone.weights"):
        choices = choices.choose(
            {"model.backbone.name": _MOBILENET}, "It takes a tenth of a ResNet-18's time."
        )
    backbone = choices.config.model.backbone
    is_deep = backbone.name == _MOBILENET and not backbone.context and data.large_box * side > _LONG_BOX
    choices = _choose_maps(choices.choose({"model.backbone.last_stride": 32 if is_deep else 16}))
    return choose_what_is_frozen(choices, data, side, budget)


def choose_what_is_frozen(choices: Choices, data: DataProfile, side: float, budget: float) -> Choices:
    """Also for a model that is fine-tuned: the time of its own run says nothing about this one's."""
    usual = values_of(read_config("auto"))
    frozen, thawed = {key: usual[key] for key in _THAWED}, _THAWED
    if choices.config.model.backbone.name == _MOBILENET:
        choices = choices.choose({"train.backbone_lr_factor": _MOBILENET_LR_FACTOR})
        frozen, thawed = frozen | _FROZEN_MOBILENET, thawed | _THAWED_MOBILENET
    if _can_train_everything(choices, data, side, budget):
        return choices.choose(thawed, "There is time to train all of the model.")
    return choices.choose(frozen)


def of_width(width: int, choices: Choices) -> dict[str, Any]:
    width = width if choices.leaves_open("model.width", "model.heads") else choices.config.model.width
    return {"model.width": width, "model.heads": width // 32, "model.feedforward": 4 * width}


def _choose_maps(choices: Choices) -> Choices:
    """The levels begin at stride 8. The edge search also reads stride 4, which the user's backbone may not have."""
    is_ours = choices.leaves_open("model.backbone.name", "model.backbone.maps")
    model = choices.config.model
    detail = model.edge_detail or bool(
        is_ours and model.edge_search and choices.leaves_open("model.edge_detail")
    )
    levels = max(1, int(math.log2((model.backbone.last_stride or 32) / 4)))
    return choices.choose({"model.backbone.maps": levels + detail, "model.edge_detail": detail})


def _can_train_everything(choices: Choices, data: DataProfile, side: float, budget: float) -> bool:
    backbone = choices.config.model.backbone
    context = 3 * context_flop((side / backbone.context_patch) ** 2) if backbone.context else 0
    samples = budget / (context + 3 * _FLOP_A_PIXEL * side**2)
    return samples >= max(_SAMPLES_TO_THAW, _EPOCHS_TO_THAW * data.images)
