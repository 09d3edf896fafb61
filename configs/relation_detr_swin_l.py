"""Relation-DETR with a Swin-L."""

from detr.config import read_config

config = read_config("relation_detr")

config.model.backbone.name = "swin_l"
config.model.backbone.drop_path = 0.2
