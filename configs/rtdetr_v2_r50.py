"""RT-DETR v2 with a ResNet-50-vd."""

from detr.config import read_config

config = read_config("rtdetr_v2_r18")

config.data.collate = "multiscale"
config.data.plain_epochs = 1

config.model.backbone.name = "resnet50_vd"
config.model.backbone.frozen_stride = 2
config.model.backbone.freeze_norm = True
config.model.hybrid_encoder.branch_width = 256
config.model.decoder_layers = 6

config.train.epochs = 72
config.train.batch_size = 4
config.train.backbone_lr_factor = 0.1
