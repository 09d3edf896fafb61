"""RF-DETR medium."""

from detr.config import read_config

config = read_config("rf_detr_n")

config.data.image_size = 576

config.model.backbone.vit_positions = 36
config.model.decoder_layers = 4
