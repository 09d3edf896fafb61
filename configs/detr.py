"""The original DETR with a ResNet-50. It needs hundreds of epochs, so it is best fine-tuned."""

from detr.config import read_config

config = read_config("relation_detr")

config.model.architecture = "dense"
config.model.backbone.maps = 1
config.model.queries = 100
config.model.dropout = 0.1
config.model.relation = False
config.model.hybrid_queries = 0
config.model.denoising.kind = "none"
config.model.loss.classification = "softmax"
config.model.loss.class_cost = 1.0

config.train.epochs = 300
config.train.decay_at = [2 / 3]
config.train.warmup_steps = 0
