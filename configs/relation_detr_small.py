"""The same architecture at a size that a laptop's CPU can train, on a few hundred images."""

from detr.config import Config

config = Config()

config.data.preset = "hflip"
config.data.image_size = 288

config.model.backbone.name = "resnet18.a1_in1k"
config.model.width = 128
config.model.heads = 4
config.model.feedforward = 512
config.model.encoder_layers = 2
config.model.decoder_layers = 3
config.model.queries = 100
config.model.hybrid_queries = 300

config.train.epochs = None
config.train.samples = 2000
config.train.eval_every = None
config.train.batch_size = 4
config.train.lr = 4e-4
config.train.backbone_lr_factor = 0.25
config.train.warmup_steps = 50
config.train.schedule = "cosine"
config.train.decay_at = [0.5]
config.train.ema = 0.999
