"""D-FINE-S, with the learning rates and the augmentation by which its authors fine-tune."""

from detr.config import Config

config = Config()

config.data.resize = "stretch"
config.data.image_size = 640
config.data.preset = "rtdetr"
config.data.collate = "multiscale"
config.data.plain_epochs = 12

config.model.backbone.name = "pp_hgnetv2_b0"
config.model.backbone.frozen_stride = 0
config.model.backbone.freeze_norm = False
config.model.neck = "light"
config.model.levels = 3
config.model.feedforward = 1024
config.model.encoder = "hybrid"
config.model.encoder_layers = 1
config.model.hybrid_encoder.block = "elan"
config.model.hybrid_encoder.depth = 1
config.model.hybrid_encoder.branch_width = 64
config.model.memory_fusion = False
config.model.query_source = "tokens"
config.model.queries = 300
config.model.hybrid_queries = 0
config.model.decoder = "distribution"
config.model.decoder_layers = 3
config.model.decoder_norm = False
config.model.level_points = [3, 6, 3]
config.model.query_scale = False
config.model.relation = False

config.train.epochs = 132
config.train.batch_size = 8
config.train.lr = 2.5e-4
config.train.lr_batch = 32
config.train.backbone_lr_factor = 0.5
config.train.offsets_lr_factor = 1.0
config.train.weight_decay = 1.25e-4
config.train.warmup_steps = 500
config.train.decay_at = []
config.train.ema = 0.9999
config.train.freeze_norm = "auto"
