"""Asking timm for a model, with errors that name the remedy."""

import logging
from pathlib import Path
from typing import Any

import timm

from detr.config import BackboneConfig
from detr.errors import InputError, RunError, did_you_mean, first_line
from detr.io.hub import hub_weights

_WEIGHTS_KEYS = {"name": "model.backbone.weights", "context": "model.backbone.context_weights"}
_OTHER_CHOICES = {
    "name": ("model.backbone.name=resnet50.a1_in1k", "other weights (any timm name)"),
    "context": ("model.backbone.context=null", "the convolutional network alone"),
}


# A backbone has no classifier, and for some families timm warns of each tensor that it therefore leaves out.
logging.getLogger("timm.models._builder").addFilter(
    lambda record: not str(record.msg).startswith("Unexpected keys")
)


def create(name: str, config: BackboneConfig, pretrained: bool, key: str = "name", **options: Any) -> Any:
    """`key` is the config key that named the model: `name` or `context`."""
    # Registered names only: `hf-hub:…` in a weights file would make loading it download.
    if not timm.is_model(name):
        raise InputError(
            f"model.backbone.{key}={name} is no timm model.{did_you_mean(name.split('.')[0], timm.list_models())} "
            "Name one of timm.list_models(), swin_l, focalnet_l, or your own as my_package.module:function."
        )
    if config.drop_path:
        options["drop_path_rate"] = config.drop_path
    if config.dilated:
        options["output_stride"] = 16
    if pretrained and config.weights:
        file = Path(config.weights).expanduser()
        if not file.is_file():
            raise InputError(f"{_WEIGHTS_KEYS[key]}={file} does not exist. Correct the path.")
        options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
    try:
        if pretrained and not config.weights:
            _download(name)
        return timm.create_model(name, pretrained=pretrained, **options)
    except RunError:
        raise
    except Exception as error:  # timm passes on whatever the network, the disk or the model raised
        if pretrained:
            create(name, config, False, **options)  # raises if the fault is the model's, and not its weights'
            raise unavailable(name, config, error, key) from error
        raise InputError(
            f"timm cannot build {name} as a backbone ({first_line(error)}). "
            "Change model.backbone.name, maps or dilated."
        ) from error


def _download(name: str) -> None:
    """Into the hub's cache, where timm then finds weights that have been checked."""
    published = timm.models.get_pretrained_cfg(name)
    if published and published.hf_hub_id and not published.hf_hub_filename:
        hub_weights(published.hf_hub_id)


def unavailable(name: str, config: BackboneConfig, error: Exception, key: str) -> InputError:
    choices = {
        _OTHER_CHOICES[key][0]: _OTHER_CHOICES[key][1],
        f"{_WEIGHTS_KEYS[key]}=FILE": "a copy that you fetched yourself",
        "model.backbone.pretrained=false": "random weights, which need far more data",
    }
    return InputError(
        f"The pretrained weights of {name} could not be {'read' if config.weights else 'downloaded'} "
        f"({first_line(error)}). Choose one:"
        + "".join(f"\n  {override:38} {meaning}" for override, meaning in choices.items())
    )
