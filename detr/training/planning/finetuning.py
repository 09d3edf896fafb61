"""What a run takes over from the model in `train.init_from`, beside its weights."""

from dataclasses import replace
from typing import Any

from detr.config import Config, load_config, read_config
from detr.config.catalogue import closest_config
from detr.config.schema import values_of
from detr.training.planning.auto import Choices
from detr.training.planning.initial_model import Origin
from detr.training.stepping.batch_norm import FEWEST_FOR_STATISTICS
from detr.weights.trained import TrainedModel
from detr.weights.transfer import transformer_fits

_OF_THE_FAMILY = (
    "data.preset",
    "data.collate",
    "train.lr",
    "train.lr_batch",
    "train.backbone_lr_factor",
    "train.backbone_lr_decay",
    "train.weight_decay",
    "train.freeze",
)
# These models cost a tenth of those for which `finetune` is set, so they can afford more.
_REAL_TIME = {"train.batch_size": 4, "train.samples": 12_000}
_PLAIN_SHARE = 0.125  # of the epochs, as in D-FINE's fine-tuning


def with_architecture_of(source: TrainedModel, config: Config, own: dict[str, Any]) -> Config:
    """The source's model, input size and tiles, but for the keys that the user has set."""
    data, resize, tiling = config.data, source.preprocessing.resize, source.settings.tiling
    if "data.image_size" not in own:
        data = data.with_resize_rule(resize)
        if tiling and "data.tile" not in own:
            data = replace(data, tile=tiling.side, tile_scale=resize.sides[0] / tiling.side)
    elif resize.size and "data.resize" not in own:  # another size, but of the same kind
        data = replace(data, resize=data.with_resize_rule(resize).resize)
    return load_config(replace(config, model=source.config, data=data), own)


def choose_family_recipe(choices: Choices, images: int) -> Choices:
    """For a real-time model, the learning rates and the augmentation of the closest shipped config."""
    name = closest_config(choices.config.model)
    if name is None:
        return choices
    shipped = read_config(name)
    values, current = values_of(shipped), values_of(choices.config)
    recipe = {key: values[key] for key in _OF_THE_FAMILY if values[key] != current[key]}
    if not choices.leaves_open("train.lr"):
        recipe.pop("train.lr_batch", None)  # the user's rate is meant as it stands
    if choices.config.model.backbone.name != shipped.model.backbone.name:
        recipe.pop("train.freeze", None)
    choices = choices.choose(recipe | _REAL_TIME, f"As its authors fine-tune {name}.")
    if shipped.data.plain_epochs and not choices.config.train.minutes:
        plain = int(_PLAIN_SHARE * choices.config.train.epochs_for(images))
        choices = choices.choose({"data.plain_epochs": plain})
    return choices


def choose_frozen_norm(config: Config, origin: Origin, images: int) -> Config:
    """`train.freeze_norm=auto`, where a batch norm sees `images` at a time. Only learned statistics can be kept."""
    if config.train.freeze_norm != "auto":
        return config
    learned = (
        origin.source is not None
        and origin.inherits_backbone
        and config.train.init_mode != "backbone"
        and transformer_fits(origin.source.config, config.model)
    )
    return load_config(config, {"train.freeze_norm": learned and images < FEWEST_FOR_STATISTICS})
