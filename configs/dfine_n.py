"""D-FINE-N: half the width, and no level at stride 8."""

from detr.config import read_config

config = read_config("dfine_s")

config.data.collate = "pad"

config.model.backbone.maps = 2
config.model.levels = 2
config.model.level_points = [6, 6]
config.model.width = 128
config.model.feedforward = 512
config.model.hybrid_encoder.depth = 2
config.model.hybrid_encoder.branch_width = 21

config.train.epochs = 160
config.train.lr = 8e-4
config.train.lr_batch = 128
config.train.weight_decay = 1e-4
