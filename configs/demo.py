"""What `detr demo` trains: a very small Relation-DETR, from random weights, on drawn shapes."""

from detr.config import read_config

config = read_config("relation_detr_small")

config.data.image_size = 96

config.model.backbone.name = "resnet10t"
config.model.backbone.pretrained = False
config.model.backbone.freeze_norm = False
config.model.backbone.frozen_stride = 0
config.model.width = 64
config.model.feedforward = 256
config.model.levels = 3
config.model.encoder_layers = 1
config.model.decoder_layers = 2
config.model.queries = 20
config.model.hybrid_queries = 40
config.model.denoising.queries = 12

config.train.epochs = 4
config.train.batch_size = 8
config.train.backbone_lr_factor = 1.0
