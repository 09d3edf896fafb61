"""D-FINE-M."""

from detr.config import read_config

config = read_config("dfine_s")

config.model.backbone.name = "pp_hgnetv2_b2"
config.model.hybrid_encoder.depth = 2
config.model.hybrid_encoder.branch_width = 128
config.model.decoder_layers = 4

config.train.backbone_lr_factor = 0.1
