"""The same architecture at a size that a laptop's CPU can train, on a few hundred images."""

from detr.config import Config

config = Config()

config.data.preset = "hflip"
config.data.image_size = 256

config.model.backbone.name = "resnet18.a1_in1k"
config.model.width = 128
config.model.heads = 4
config.model.feedforward = 512
config.model.encoder_layers = 2  # one, with half the hybrid and denoising queries, loses AP
config.model.decoder_layers = 3
config.model.queries = 100
config.model.hybrid_queries = 300
config.model.loss.classification = "matchability"  # slightly better, as is the weight below
config.model.loss.class_weight = 2.0

config.train.epochs = None
config.train.samples = 1600
config.train.eval_every = None
config.train.batch_size = 2  # twice the steps of 4, for a little more time
config.train.lr = 1e-3  # this matters most: lower rates learn too little in so few steps
config.train.backbone_lr_factor = 0.5  # above 1, or with batch norms that train, it loses AP
config.train.offsets_lr_factor = 1.0
config.train.warmup_steps = 50
config.train.schedule = "cosine"
config.train.decay_at = [0.5]
config.train.ema = 0.999
