"""Relation-DETR with a ResNet-50, as in the paper: 12 epochs of COCO at a total batch of 10."""

from detr.config import Config

config = Config()  # the defaults of the model and of training are the paper's

config.data.root = "datasets/coco"
config.data.preset = "detr"
config.data.image_size = 800
config.data.keep_empty = False

config.model.backbone.name = "resnet50.tv2_in1k"

config.train.epochs = 12
config.train.batch_size = 2  # for each process: five of them, or train.accumulate=5, make the paper's 10
config.train.lr = 1e-4
