"""Relation-DETR with a Swin-L, for 24 epochs."""

from detr.config import read_config

config = read_config("relation_detr_swin_l")

config.train.epochs = 24
