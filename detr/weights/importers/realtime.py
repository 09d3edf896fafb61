"""D-FINE, from its authors' files or transformers'; and RT-DETR, versions 1 and 2, from transformers'."""

import re
from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from detr.config import BackboneConfig, ModelConfig, read_config
from detr.config.catalogue import closest_config
from detr.config.model import HybridEncoderConfig
from detr.errors import InputError
from detr.models.renaming import Rules
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import Stretch
from detr.weights.importers.converted import Converted, Foreign
from detr.weights.importers.tensors import LAYER_RULES, RESNET_RULES, count, has, renamed, resnet_name

_FUSION = r"^(encoder\.(?:top_down|bottom_up)\.\d+)"
_PARTS = ("input", "bypass", "output")

_FROM_TRANSFORMERS: Rules = [
    (r"^(class|bbox)_embed", r"decoder.\1_embed"),
    (r"^model\.", ""),
    # HGNetv2, and then ResNet-vd
    (r"^backbone\.model\.embedder\.(?=stem)", "backbone.stem."),
    (r"^backbone\.model\.encoder\.(?=stages\.\d\.(blocks|downsample))", "backbone."),
    *((rf"embedder\.embedder\.{n}\.convolution", f"conv1.{3 * n}") for n in range(3)),
    *(
        (rf"embedder\.embedder\.{n}\.normalization", name)
        for n, name in enumerate(["conv1.1", "conv1.4", "bn1"])
    ),
    *RESNET_RULES,
    (r"shortcut(\.1)?\.convolution", "downsample.1"),
    (r"shortcut(\.1)?\.normalization", "downsample.2"),
    (r"^backbone\.model\.", "backbone."),
    (r"\.convolution\.", ".conv."),
    (r"\.normalization\.", ".bn."),
    # The rest
    (r"^encoder_input_proj", "encoder.input_proj"),
    (r"^decoder_input_proj", "decoder.input_proj"),
    (r"^encoder\.aifi", "encoder.encoder"),
    (r"^decoder\.class_embed", "decoder.dec_score_head"),
    (r"^decoder\.bbox_embed", "decoder.dec_bbox_head"),
    (r"^(?=enc_|denoising_class_embed)", "decoder."),
]
"""To nearly the names of D-FINE's authors."""

_COMMON: Rules = [
    *_FROM_TRANSFORMERS,
    # These follow from the input's size and the config.
    (r".*\.(anchors|valid_mask|n(um)?_points_scale)$", ""),
    (r"^backbone\.", "backbone.body."),
    (r"^backbone\.body\.stages\.", "backbone.body.stages_"),
    # Encoder
    (r"^encoder\.input_proj", "neck.projections"),
    (r"^decoder\.input_proj", "encoder.projections"),
    (r"^encoder\.encoder\.0\.layers", "encoder.layers"),
    (r"lateral_convs", "laterals"),
    (r"fpn_blocks", "top_down"),
    (r"pan_blocks", "bottom_up"),
    (r"downsample_convs", "halvings"),
    (r"^(encoder\.halvings\.\d+)\.(0\.cv|conv)1", r"\1.0"),
    (r"^(encoder\.halvings\.\d+)\.(0\.cv|conv)2", r"\1.1"),
    (r"bottlenecks\.(\d+)\.conv1", r"blocks.\1.wide"),
    (r"bottlenecks\.(\d+)\.conv2", r"blocks.\1.narrow"),
    # Queries
    (r"^decoder\.enc_output\.(0|proj)", "queries.features.projection"),
    (r"^decoder\.enc_output\.(1|norm)", "queries.features.norm"),
    (r"^decoder\.enc_score_head", "queries.heads.0.class_head"),
    (r"^decoder\.enc_bbox_head", "queries.heads.0.box_head"),
    (r"^decoder\.denoising_class_embed", "denoising.labels"),
    # Decoder
    (r"^decoder\.decoder\.", "decoder."),
    (r"query_pos_head", "position"),
    (r"dec_score_head", "class_heads"),
    # The layers of both
    *LAYER_RULES,
    (r"gateway\.norm", "cross_attention_norm"),
    (r"^(encoder\.layers\.\d+)\.self_attention", r"\1.attention"),
    (r"^(encoder\.layers\.\d+\.feedforward)\.layers\.0", r"\1.0"),
    (r"^(encoder\.layers\.\d+\.feedforward)\.layers\.1", r"\1.2"),
]
_CONVOLUTIONS: Rules = [
    *((rf"^(encoder\..*)\.conv{n}\.", rf"\1.{part}.") for n, part in enumerate(_PARTS, 1)),
    (r"^((neck|encoder)\..*)\.conv\.", r"\1.0."),
    (r"^((neck|encoder)\..*)\.norm\.", r"\1.1."),
]
RT_DETR_RULES: Rules = [*_COMMON, (r"dec_bbox_head", "box_heads"), *_CONVOLUTIONS]
DFINE_RULES: Rules = [
    *_COMMON,
    (rf"{_FUSION}\.(cv|conv)1", r"\1.input"),
    (rf"{_FUSION}\.(cv2\.0|csp_rep1)", r"\1.stages.0.0"),
    (rf"{_FUSION}\.(cv2\.1|conv2)", r"\1.stages.0.1"),
    (rf"{_FUSION}\.(cv3\.0|csp_rep2)", r"\1.stages.1.0"),
    (rf"{_FUSION}\.(cv3\.1|conv3)", r"\1.stages.1.1"),
    (rf"{_FUSION}\.(cv|conv)4", r"\1.output"),
    (r"pre_bbox_head", "initial_head"),
    (r"dec_bbox_head", "edge_heads"),
    (r"lqe_layers\.(\d+)\.reg_conf", r"quality_heads.\1.mlp"),
    (r"gateway\.gate", "gate"),
    *_CONVOLUTIONS,
]

# By the channels that leave the stem and the last stage.
_HGNETS = {
    (16, 1024): 0,
    (32, 1024): 1,
    (32, 1536): 2,
    (32, 2048): 3,
    (48, 2048): 4,
    (64, 2048): 5,
    (96, 2048): 6,
}
_LABELS = "denoising.labels.weight"


def convert(foreign: Foreign) -> Converted:
    heads = foreign.settings.get("encoder_attention_heads", 8)
    foreign.require(
        activation_function="silu",
        encoder_activation_function="gelu",
        decoder_activation_function="relu",
        decoder_attention_heads=heads,
        decoder_method="default",
        decoder_offset_scale=0.5,
        normalize_before=False,
        positional_encoding_temperature=10000,
    )
    is_dfine = any(".gateway." in name for name in foreign.tensors)
    tensors = _with_all_heads(renamed(foreign.tensors, DFINE_RULES if is_dfine else RT_DETR_RULES))
    config = _config(read_config("dfine_s" if is_dfine else "rtdetr_v2_r18").model, tensors, foreign, heads)
    if is_dfine:
        config.distribution_scale = abs(float(tensors.pop("decoder.reg_scale")))
        predicting = foreign.settings.get("eval_idx", -1) % config.decoder_layers
        found = replace(
            foreign, settings={"up": abs(float(tensors.pop("decoder.up"))), "eval_idx": predicting}
        )
        found.require(up=0.5, eval_idx=config.decoder_layers - 1)

    usual = read_config(closest_config(config) or "").model.backbone
    config.backbone = replace(
        config.backbone, frozen_stride=usual.frozen_stride, freeze_norm=usual.freeze_norm
    )
    rows = len(tensors["queries.heads.0.class_head.bias"])
    if _LABELS in tensors:
        tensors[_LABELS] = tensors[_LABELS][:rows]  # the last row is that of padding, and zero
    return Converted(
        config=config,
        tensors=tensors,
        rows=rows,
        preprocessing=Preprocessing(Stretch((640, 640)), mean=(0.0,) * 3, std=(1.0,) * 3),
        names=foreign.labels,
    )


def _with_all_heads(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """transformers may tie every layer's heads to the first one's, and then saves only those."""
    tied = {
        name.replace("_heads.0.", f"_heads.{layer}."): tensor
        for name, tensor in tensors.items()
        if (found := re.match(r"(decoder\.(class|box|edge)_heads)\.0\.", name))
        and count(tensors, found[1]) == 1
        for layer in range(count(tensors, "decoder.layers"))
    }
    return tensors | tied


def _config(family: ModelConfig, tensors: Mapping[str, Tensor], foreign: Foreign, heads: int) -> ModelConfig:
    width, levels = len(tensors["queries.features.norm.bias"]), count(tensors, "neck.projections")
    feedforward = len(tensors["decoder.layers.0.feedforward.layers.0.bias"])
    branch = "encoder.top_down.0" + (".stages.0.0" if family.hybrid_encoder.block == "elan" else "")
    encoder_width = len(tensors["neck.projections.0.0.weight"])
    encoder_feedforward = len(tensors["encoder.layers.0.feedforward.0.bias"])
    points = _points(tensors, foreign, heads, levels)
    return replace(
        family,
        backbone=BackboneConfig(name=_backbone_name(tensors, foreign), maps=levels),
        width=width,
        heads=heads,
        feedforward=feedforward,
        encoder_layers=count(tensors, "encoder.layers"),
        decoder_layers=count(tensors, "decoder.layers"),
        levels=levels,
        level_points=points,
        queries=foreign.settings.get("num_queries", family.queries),
        denoising=replace(family.denoising, kind="contrastive" if _LABELS in tensors else "none"),
        hybrid_encoder=HybridEncoderConfig(
            block=family.hybrid_encoder.block,
            depth=count(tensors, f"{branch}.blocks"),
            branch_width=len(tensors[f"{branch}.input.0.weight"]),
            width=None if encoder_width == width else encoder_width,
            feedforward=None if encoder_feedforward == feedforward else encoder_feedforward,
        ),
    )


def _points(tensors: Mapping[str, Tensor], foreign: Foreign, heads: int, levels: int) -> list[int]:
    """For each level. A file that does not say has, for every point, one over the number of its level's points."""
    total = len(tensors["decoder.layers.0.cross_attention.weights.bias"]) // heads
    stated = foreign.settings.get("decoder_n_points")
    shares = next((x for name, x in foreign.tensors.items() if name.endswith("_points_scale")), None)
    if isinstance(stated, list):
        return stated
    if shares is None:
        return [total // levels] * levels
    points: list[int] = []
    while sum(points) < total:
        points.append(max(1, round(1 / float(shares[sum(points)]))))
    return points


def _backbone_name(tensors: Mapping[str, Tensor], foreign: Foreign) -> str:
    if has(tensors, "backbone.body.stem."):
        stem = len(tensors["backbone.body.stem.stem4.conv.weight"])
        last = len(tensors["backbone.body.stages_3.blocks.0.aggregation.1.conv.weight"])
        return f"pp_hgnetv2_b{_HGNETS[stem, last]}"
    if "backbone.body.conv1.0.weight" not in tensors:
        raise InputError(
            f"The backbone in {foreign.path} cannot be imported. Use a model with HGNetv2 or a ResNet-vd."
        )
    inner = replace(foreign, settings=foreign.settings.get("backbone_config") or {})
    inner.require(downsample_in_bottleneck=False, downsample_in_first_stage=False, hidden_act="relu")
    return f"{resnet_name(tensors, foreign.path)}_vd"
