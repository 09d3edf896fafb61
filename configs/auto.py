"""A light Relation-DETR that fits itself to the data, the machine and the time. It needs only data.root.

What is set here holds for every dataset. The sizes, what is frozen and the epochs are chosen when the run starts.
"""

from detr.config import Config

config = Config()

config.train.auto = True
config.train.minutes = 15

config.data.preset = "crops"
config.data.image_size = 384
config.data.balance = 0.5

config.model.backbone.name = "resnet18.a1_in1k"
config.model.backbone.last_stride = 8
config.model.backbone.maps = 1
config.model.backbone.context = "facebook/dinov2-small"
config.model.neck = "light"
config.model.encoder = "convolutional"
config.model.encoder_layers = 2
config.model.levels = 3
config.model.width = 96
config.model.heads = 4  # valid for any width that the user sets; the run takes one for every 32 channels
config.model.feedforward = 384
config.model.query_source = "dense"
config.model.queries = 100
config.model.decoder_layers = 2
config.model.edge_search = 2
config.model.edge_doubt = 12.0
config.model.hybrid_queries = 0
config.model.denoising.kind = "none"
config.model.loss.classification = "quality"
config.model.loss.l1_weight = 0.0  # it depends on the input's size, and crops are smaller than images
config.model.loss.giou_weight = 3.0

config.train.batch_size = 4
config.train.lr = 2e-3
config.train.muon_lr = 0.01
config.train.backbone_lr_factor = 0.3
config.train.offsets_lr_factor = 1.0
config.train.weight_decay = 0.02
config.train.clip_norm = 1.0
config.train.warmup_steps = 30
config.train.schedule = "linear"
config.train.decay_at = [0.3]
config.train.ema = 0.999
config.train.nms = "auto"
