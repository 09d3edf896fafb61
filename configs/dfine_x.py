"""D-FINE-X, whose encoder is wider than its decoder."""

from detr.config import read_config

config = read_config("dfine_l")

config.model.backbone.name = "pp_hgnetv2_b5"
config.model.hybrid_encoder.width = 384
config.model.hybrid_encoder.feedforward = 2048
config.model.hybrid_encoder.branch_width = 192
config.model.distribution_scale = 8.0

config.train.backbone_lr_factor = 0.01
