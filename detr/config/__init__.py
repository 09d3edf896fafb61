"""Typed configs that hold plain values. Loading one builds nothing."""

from detr.config.data import DataConfig
from detr.config.loading import load_config, read_config
from detr.config.model import BackboneConfig, DenoisingConfig, LossConfig, ModelConfig
from detr.config.schema import Config
from detr.config.train import TrainConfig

__all__ = [
    "BackboneConfig",
    "Config",
    "DataConfig",
    "DenoisingConfig",
    "LossConfig",
    "ModelConfig",
    "TrainConfig",
    "load_config",
    "read_config",
]
