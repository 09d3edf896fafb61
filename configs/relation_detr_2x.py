"""Relation-DETR with a ResNet-50, for 24 epochs."""

from detr.config import read_config

config = read_config("relation_detr")

config.train.epochs = 24
