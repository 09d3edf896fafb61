"""RF-DETR nano, with the learning rates and the augmentation by which its authors fine-tune."""

from detr.config import Config

config = Config()

config.data.resize = "stretch"
config.data.image_size = 384
config.data.preset = "detr"
config.data.collate = "multiscale"

config.model.backbone.name = "facebook/dinov2-small"
config.model.backbone.maps = 1
config.model.backbone.frozen_stride = 0
config.model.backbone.windows = 2
config.model.backbone.vit_positions = 24
config.model.neck = "projector"
config.model.levels = 1
config.model.encoder = "none"
config.model.memory_fusion = False
config.model.query_source = "groups"
config.model.queries = 300
config.model.query_groups = 13
config.model.hybrid_queries = 0
config.model.denoising.kind = "none"
config.model.decoder = "fixed"
config.model.decoder_layers = 2
config.model.sampling_heads = 16
config.model.points = 2
config.model.query_scale = False
config.model.relation = False
config.model.loss.classification = "iou_aware"

config.train.epochs = 100
config.train.batch_size = 4
config.train.lr = 1e-4
config.train.backbone_lr_factor = 0.47  # the authors' 1.5e-4, after their decays by component and by layer
config.train.backbone_lr_decay = 0.8
config.train.offsets_lr_factor = 1.0
config.train.warmup_steps = 0
config.train.decay_at = []
config.train.ema = 0.993
