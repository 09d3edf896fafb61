"""RT-DETR v2 with a ResNet-18-vd. D-FINE grew out of it, and differs in its fusion blocks and its decoder."""

from detr.config import read_config

config = read_config("dfine_s")

config.data.collate = "pad"
config.data.plain_epochs = 3

config.model.backbone.name = "resnet18_vd"
config.model.hybrid_encoder.block = "csp"
config.model.hybrid_encoder.depth = 3
config.model.hybrid_encoder.branch_width = 128
config.model.decoder = "realtime"
config.model.level_points = [4, 4, 4]

config.train.epochs = 120
config.train.lr = 1e-4
config.train.lr_batch = 16
config.train.backbone_lr_factor = 1.0
config.train.weight_decay = 1e-4
config.train.warmup_steps = 2000
