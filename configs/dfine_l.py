"""D-FINE-L."""

from detr.config import read_config

config = read_config("dfine_m")

config.data.plain_epochs = 8

config.model.backbone.name = "pp_hgnetv2_b4"
config.model.backbone.freeze_norm = True
config.model.hybrid_encoder.depth = 3
config.model.decoder_layers = 6

config.train.epochs = 80
config.train.batch_size = 4
config.train.backbone_lr_factor = 0.05
config.train.freeze = ["backbone.body.stem"]
