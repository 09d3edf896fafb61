"""Fine-tune the model in train.init_from, whose architecture and image size are taken over."""

from detr.config import Config

config = Config()

config.data.preset = "multiscale"

config.train.init_mode = "architecture"
config.train.epochs = None
config.train.samples = 3000
config.train.eval_every = None
config.train.batch_size = 2
config.train.lr = 2e-4
config.train.backbone_lr_factor = 0.25
config.train.offsets_lr_factor = 1.0
config.train.warmup_steps = 50
config.train.schedule = "cosine"
config.train.decay_at = [0.5]
config.train.ema = 0.999
