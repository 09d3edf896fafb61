"""The `model.*` keys. The defaults are the paper's Relation-DETR with a ResNet-50."""

from dataclasses import dataclass, field
from typing import Any, Literal

from detr.config.section import Section
from detr.config.setting import setting


@dataclass(slots=True, kw_only=True)
class BackboneConfig(Section):
    name: str = setting(
        "resnet50.tv2_in1k", "A timm model, swin_l, focalnet_l, or your own as module:function."
    )
    pretrained: bool = setting(True, "Start from the backbone's published weights.")
    weights: str | None = setting(
        None, "A local file of the backbone's pretrained weights, in timm's layout, instead of a download."
    )
    maps: int = setting(3, "How many of the backbone's last feature maps are used.", least=1, most=4)
    dilated: bool = setting(False, "Dilate the last stage, so that its stride is 16 and not 32.")
    frozen_stride: int = setting(
        4, "Freeze the layers up to this stride; 4 is the stem and first stage.", least=0
    )
    freeze_norm: bool = setting(True, "Keep batch norm's statistics and weights fixed.")
    drop_path: float = setting(0.0, "The drop rate of stochastic depth.", least=0, most=0.9)
    last_stride: int | None = setting(
        None, "Leave out a timm model's stages beyond this stride; null keeps them all.", least=2
    )
    context: str | None = setting(
        None, "A plain ViT, such as facebook/dinov2-small, whose features join the backbone's at stride 16."
    )
    context_weights: str | None = setting(None, "A local file of that ViT's weights, instead of a download.")
    context_blocks: list[int] = setting(
        [6, 12], "The ViT's blocks whose outputs are used, counted from 1. Later ones are dropped.", least=1
    )
    context_patch: int = setting(16, "The input pixels that one patch of the ViT spans.", least=8, most=128)
    context_dropout: float = setting(
        0.0, "The share of that ViT's channels that a training sample loses.", least=0, most=0.9
    )
    freeze_context: bool = setting(True, "Keep that ViT fixed, so that its features can be cached.")
    windows: int = setting(
        0,
        "If above 0, a plain ViT attends within this many windows along each side, as in RF-DETR.",
        least=0,
        most=16,
    )
    vit_patch: int = setting(16, "With windows: the side of a patch, in pixels.", least=4, most=64)
    vit_positions: int = setting(
        24, "With windows: the side of the table of position embeddings, in patches.", least=1, most=256
    )
    vit_blocks: list[int] = setting(
        [3, 6, 9, 12],
        "With windows: the blocks whose outputs are used, counted from 1. The block after each attends globally.",
        least=1,
    )
    freeze_depthwise: bool = setting(
        False,
        "Keep the depthwise convolutions fixed. They have few weights, whose gradients are slow on a CPU.",
    )


@dataclass(slots=True, kw_only=True)
class HybridEncoderConfig(Section):
    block: Literal["csp", "elan"] = setting(
        "csp", "For model.encoder=hybrid: the blocks that fuse two levels; RT-DETR's, or D-FINE's."
    )
    depth: int = setting(3, "RepVGG blocks in each branch of those.", least=1, most=16)
    branch_width: int = setting(256, "Channels of such a branch.", least=1, most=4096)
    width: int | None = setting(None, "Channels of the encoder; null is model.width.", least=32, most=4096)
    feedforward: int | None = setting(
        None, "Hidden channels of its feed-forward layers; null is model.feedforward.", least=1, most=32768
    )


@dataclass(slots=True, kw_only=True)
class DenoisingConfig(Section):
    kind: Literal["contrastive", "simple", "none"] = setting(
        "contrastive", "The denoising queries: contrastive as in DINO, or simple as in DN-DETR."
    )
    queries: int = setting(
        100, "For contrastive denoising: positive queries per image, filled with whole groups.", least=1
    )
    groups: int = setting(5, "For simple denoising: the number of groups.", least=1)
    label_noise: float = setting(
        0.25, "The probability that a denoising query gets a random label.", least=0, most=1
    )
    box_noise: float = setting(1.0, "The scale of the noise on a denoising query's box.", least=0)
    max_boxes: int = setting(
        100, "At most this many boxes per image, chosen at random, get denoising queries.", least=1
    )


@dataclass(slots=True, kw_only=True)
class LossConfig(Section):
    classification: Literal["varifocal", "matchability", "focal", "softmax", "quality", "iou_aware"] = (
        setting("varifocal", "The classification loss. softmax is for the dense architecture.")
    )
    class_weight: float = setting(1.0, "The weight of the classification loss.", least=0)
    class_cost: float = setting(2.0, "The weight of the classification cost in matching.", least=0)
    l1_weight: float = setting(
        5.0, "The weight of the L1 box distance, in the loss and in matching.", least=0
    )
    giou_weight: float = setting(2.0, "The weight of GIoU, in the loss and in matching.", least=0)
    no_object_weight: float = setting(0.1, "For softmax: the loss weight of an unmatched query.", above=0)
    distribution_weight: float = setting(
        1.0, "For dense proposals: the weight of the distribution focal loss on their edges.", least=0
    )
    fgl_weight: float = setting(
        0.15, "For model.decoder=distribution: the weight of the fine-grained localization loss.", least=0
    )
    ddf_weight: float = setting(
        1.5,
        "Likewise for the decoupled distillation focal loss, by which the last layer teaches the others.",
        least=0,
    )
    mask_weight: float = setting(
        2.0, "With model.masks: the weight of the cross-entropy at sampled points.", least=0
    )
    dice_weight: float = setting(
        2.0, "With model.masks: the weight of the dice loss at those points.", least=0
    )
    rotated_weight: float = setting(1.0, "With model.rotated: the weight of that head's losses.", least=0)
    keypoint_weight: float = setting(1.0, "With model.keypoints: the weight of that head's losses.", least=0)


@dataclass(slots=True, kw_only=True)
class ModelConfig(Section):
    architecture: Literal["deformable", "dense"] = setting(
        "deformable", "The transformer's kind; dense is the original DETR."
    )
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    width: int = setting(256, "Channels of the transformer; a multiple of 32.", least=64, most=4096)
    heads: int = setting(8, "Attention heads.", least=1, most=128)
    feedforward: int = setting(2048, "Hidden channels of the feed-forward layers.", least=1, most=32768)
    encoder_layers: int = setting(6, "Encoder layers.", least=1, most=64)
    decoder_layers: int = setting(6, "Decoder layers.", least=1, most=64)
    levels: int = setting(4, "Feature levels; the neck adds those beyond backbone.maps.", least=1, most=8)
    points: int = setting(4, "Sampling points per head and level in deformable attention.", least=1, most=64)
    dropout: float = setting(0.0, "Dropout in the dense architecture.", least=0, most=0.9)
    queries: int = setting(
        900, "Object queries; no more objects than this can be found in one image.", least=1, most=100_000
    )
    query_source: Literal["mixed", "tokens", "anchors", "boxes", "dense", "groups"] = setting(
        "mixed",
        "How queries are initialised. mixed: learned content on proposals; tokens: the proposals' own features; "
        "anchors: learned content and boxes; boxes: an embedding of class-agnostic proposals; "
        "dense: the distinct best of densely supervised proposals, which the decoder only corrects; "
        "groups: learned content and corrections on proposals, in model.query_groups sets.",
    )
    query_scale: bool = setting(
        True, "Scale a query's positional embedding by a learned function of its content."
    )
    look_forward_twice: bool = setting(
        True, "Let each decoder layer's box loss also train the box head of the layer before, as in DINO."
    )
    relation: bool = setting(True, "Add the position-relation bias to the decoder's self-attention.")
    memory_fusion: bool = setting(True, "Fuse all encoder layers' outputs into the memory.")
    hybrid_queries: int = setting(
        1500,
        "Queries of the training-only hybrid (one-to-many) branch; 0 turns it off.",
        least=0,
        most=100_000,
    )
    hybrid_repeats: int = setting(6, "How many hybrid queries are matched to each box.", least=1)
    denoising: DenoisingConfig = field(default_factory=DenoisingConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    detections: int = setting(300, "Detections kept for each image.", least=1)
    kernels: Literal["auto", "reference"] = setting(
        "auto", "auto uses the fused kernels, and reference the plain PyTorch definitions."
    )
    encoder: Literal["deformable", "convolutional", "hybrid", "none"] = setting(
        "deformable",
        "The kind of encoder in the deformable architecture. hybrid attends on the last level, and then fuses the "
        "levels with convolutions.",
    )
    decoder_norm: bool | None = setting(
        None, "Apply a layer norm before the decoder's heads; null follows model.look_forward_twice."
    )
    neck: Literal["deformable", "light", "projector"] = setting(
        "deformable",
        "How the backbone's maps become levels: with group norms as in Deformable DETR, with batch norms, or "
        "through RF-DETR's projector.",
    )
    edge_search: int = setting(
        0,
        "How many times each final box has its edges searched for in the finest level; 0 has no such head.",
        least=0,
        most=4,
    )
    hybrid_encoder: HybridEncoderConfig = field(default_factory=HybridEncoderConfig)
    decoder: Literal["deformable", "realtime", "distribution", "fixed"] = setting(
        "deformable",
        "How the decoder refines boxes. deformable: layer by layer; realtime: likewise, with RT-DETR's position "
        "embedding; distribution: as a distribution for each edge (D-FINE); fixed: every layer corrects the same "
        "reference (RF-DETR).",
    )
    level_points: list[int] = setting(
        [], "The decoder's sampling points for each level; empty gives each model.points.", least=1, most=64
    )
    sampling_heads: int | None = setting(
        None, "Heads of the decoder's deformable attention; null is model.heads.", least=1, most=128
    )
    distribution_scale: float = setting(
        4.0,
        "For model.decoder=distribution: D-FINE's reg_scale. Higher puts the bins closer together near no change.",
        above=0,
        most=1000,
    )
    query_groups: int = setting(
        1,
        "For model.query_source=groups: sets of queries that are matched apart in training. Only the first predicts.",
        least=1,
        most=64,
    )

    masks: bool = setting(False, "Predict a mask for each object too. The dataset needs outlines.")
    mask_head: Literal["light", "rf_detr"] = setting(
        "light", "With model.masks: a thin head whose masks stay inside their boxes, or RF-DETR's."
    )
    rotated: bool = setting(
        False, "Predict a rotated box for each object too. The dataset needs those, or outlines."
    )
    keypoints: bool = setting(False, "Predict keypoints for each object too. The dataset needs them.")
    skeletons: list[dict[str, Any]] = setting(
        [], "With model.keypoints: the points of each class. A run fills this in from its labels."
    )
    edge_detail: bool = setting(
        False, "The backbone's finest map is no level, and only sharpens what model.edge_search reads."
    )
    edge_doubt: float = setting(
        0.0,
        "How steeply a score falls with the uncertainty of the edges that model.edge_search finds.",
        least=0,
        most=50,
    )

    @property
    def encoder_width(self) -> int:
        return (self.hybrid_encoder.width if self.encoder == "hybrid" else None) or self.width

    @property
    def has_decoder_norm(self) -> bool:
        return self.look_forward_twice if self.decoder_norm is None else self.decoder_norm

    def conflict(self) -> str | None:
        """What is wrong with these values taken together, and the remedy."""
        dense = self.architecture == "dense"
        if self.width % 32 or self.width % self.heads:
            return f"model.width={self.width} must be a multiple of 32 and of model.heads={self.heads}. Change one."
        if dense != (self.loss.classification == "softmax"):
            return "model.architecture=dense and model.loss.classification=softmax go together. Set both or neither."
        if dense and (self.relation or self.hybrid_queries or self.denoising.kind != "none"):
            return "The dense DETR has no relation bias, hybrid branch or denoising. Start from the config `detr`."
        if dense and (self.masks or self.rotated or self.keypoints):
            return "The dense DETR has no masks, rotated boxes or keypoints. Start from another config, such as `auto`."
        if not dense and self.levels < self.backbone.maps - self.edge_detail:
            return (
                f"model.levels={self.levels} is below model.backbone.maps={self.backbone.maps}. Change one."
            )
        if self.hybrid_queries and self.query_source != "mixed":
            return "The hybrid branch needs model.query_source=mixed. Set that, or model.hybrid_queries=0."
        if self.query_source == "boxes" and (self.query_scale or self.denoising.kind != "none"):
            return "With model.query_source=boxes, set model.query_scale=false and model.denoising.kind=none."
        if self.query_source == "dense" and self.denoising.kind != "none":
            return "With model.query_source=dense, set model.denoising.kind=none."
        if self.edge_search and self.query_source != "dense":
            return "model.edge_search needs model.query_source=dense. Set that, or model.edge_search=0."
        if self.edge_detail and not (self.edge_search and self.backbone.maps > 1):
            return (
                "model.edge_detail needs model.edge_search, and model.backbone.maps of 2 or more. Set those."
            )
        if self.backbone.context and (dense or not self.backbone.context_blocks):
            return (
                "model.backbone.context needs the deformable architecture, and model.backbone.context_blocks."
            )
        return self._decoder_conflict() or self._encoder_conflict()

    def _decoder_conflict(self) -> str | None:
        if self.level_points and len(self.level_points) != self.levels:
            return f"model.level_points needs a number for each of model.levels={self.levels}. Change one."
        if self.width % (self.sampling_heads or 1):
            return f"model.width={self.width} must be a multiple of model.sampling_heads. Change one."
        if (self.decoder == "fixed") != (self.query_source == "groups"):
            return "model.decoder=fixed and model.query_source=groups go together. Set both or neither."
        if self.decoder == "fixed" and self.denoising.kind != "none":
            return "With model.decoder=fixed, set model.denoising.kind=none."
        if self.decoder in ("realtime", "distribution") and self.query_source not in ("tokens", "mixed"):
            return f"With model.decoder={self.decoder}, set model.query_source to tokens or mixed."
        if self.decoder == "distribution" and self.hybrid_queries:
            return "With model.decoder=distribution, set model.hybrid_queries=0."
        return None

    def _encoder_conflict(self) -> str | None:
        if self.encoder == "hybrid" and self.neck != "light":
            return "model.encoder=hybrid needs model.neck=light. Set that."
        if self.encoder_width % 32 or self.encoder_width % self.heads:
            return "model.hybrid_encoder.width must be a multiple of 32 and of model.heads. Change one."
        if self.backbone.windows and (self.backbone.maps != 1 or not self.backbone.vit_blocks):
            return "A ViT with windows gives one map. Set model.backbone.maps=1, and name its vit_blocks."
        if self.neck == "projector" and self.levels != self.backbone.maps:
            return "model.neck=projector adds no levels. Set model.levels to model.backbone.maps."
        return None
