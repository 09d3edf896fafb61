"""The original DETR as transformers saves it."""

from detr.config import BackboneConfig, DenoisingConfig, LossConfig, ModelConfig
from detr.models.renaming import Rules
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from detr.weights.importers.converted import Converted, Foreign
from detr.weights.importers.tensors import LAYER_RULES, RESNET_RULES, renamed, resnet_name

_THRESHOLD = 0.9  # a softmax is sure of itself: the published model's best F1 on COCO photos is at 0.91
_RULES: Rules = [
    (r"^model\.", ""),
    (r"^backbone\.(conv_encoder\.)?model\.", "backbone.body."),
    # transformers' own ResNet, as in the `no_timm` revisions
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    *RESNET_RULES,
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    # The transformer
    (r"^input_projection", "neck"),
    (r"^query_position_embeddings\.weight", "queries"),
    (r"^decoder\.layernorm", "norm"),
    *LAYER_RULES,
    (r"^(en|de)coder\.layers", r"\1coder"),
    (r"^class_labels_classifier", "class_head"),
    (r"^bbox_predictor", "box_head"),
]


def convert(foreign: Foreign) -> Converted:
    settings, tensors = foreign.settings, renamed(foreign.tensors, _RULES)
    heads, inner = settings.get("encoder_attention_heads", 8), settings.get("backbone_config") or {}
    foreign.require(position_embedding_type="sine", activation_function="relu", decoder_attention_heads=heads)
    config = ModelConfig(
        architecture="dense",
        backbone=BackboneConfig(
            name=resnet_name(tensors, foreign.path),
            maps=1,
            dilated=bool(settings.get("dilation")) or inner.get("output_stride") == 16,
        ),
        width=len(tensors["norm.weight"]),
        heads=heads,
        feedforward=len(tensors["encoder.0.feedforward.layers.0.bias"]),
        encoder_layers=settings.get("encoder_layers", 6),
        decoder_layers=settings.get("decoder_layers", 6),
        dropout=settings.get("dropout", 0.1),
        queries=len(tensors["queries"]),
        relation=False,
        hybrid_queries=0,
        denoising=DenoisingConfig(kind="none"),
        loss=LossConfig(
            classification="softmax", class_cost=1.0, no_object_weight=settings.get("eos_coefficient", 0.1)
        ),
    )
    rows = len(tensors["class_head.bias"]) - 1
    return Converted(
        config=config,
        tensors=tensors,
        rows=rows,
        preprocessing=Preprocessing(ShortSide(800, 1333), pad_multiple=1),
        names=foreign.labels or [f"LABEL_{row}" for row in range(rows)],
        threshold=_THRESHOLD,
    )
