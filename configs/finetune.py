"""Fine-tune the model in train.init_from, whose architecture and image size are taken over.

For D-FINE, RT-DETR and RF-DETR, their authors' learning rates and augmentation take the place of those here.
"""

from detr.config import Config

config = Config()

config.data.preset = "multiscale"

config.train.init_mode = "architecture"
config.train.epochs = None
config.train.samples = 3000
config.train.max_epochs = 100
config.train.eval_every = None
config.train.batch_size = 2
config.train.lr = 2e-4  # low enough for the large published models
config.train.backbone_lr_factor = 0.25
config.train.offsets_lr_factor = 1.0
config.train.warmup_steps = 50
config.train.schedule = "cosine"
config.train.decay_at = [0.5]
config.train.ema = 0.999
config.train.freeze_norm = "auto"
