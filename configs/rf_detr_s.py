"""RF-DETR small."""

from detr.config import read_config

config = read_config("rf_detr_n")

config.data.image_size = 512

config.model.backbone.vit_positions = 32
config.model.decoder_layers = 3
