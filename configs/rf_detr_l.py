"""RF-DETR large."""

from detr.config import read_config

config = read_config("rf_detr_n")

config.data.image_size = 704

config.model.backbone.vit_positions = 44
config.model.decoder_layers = 4
