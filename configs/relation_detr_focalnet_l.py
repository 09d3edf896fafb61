"""Relation-DETR with a FocalNet-L at 1200×2000. The authors first trained theirs on Objects365."""

from detr.config import read_config

config = read_config("relation_detr_2x")

config.model.backbone.name = "focalnet_l"
config.model.backbone.maps = 4
config.model.backbone.frozen_stride = 0
config.model.backbone.drop_path = 0.5
config.model.levels = 5
config.model.denoising.queries = 1000

config.data.image_size = 1200
config.data.max_size = 2000

config.train.batch_size = 1
