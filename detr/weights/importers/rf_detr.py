"""RF-DETR. transformers saves it under its authors' names, so one table serves both."""

import math
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from detr.config import BackboneConfig, read_config
from detr.errors import InputError
from detr.models.backbones import dinov2
from detr.models.renaming import Rules
from detr.structures.classes import UNUSED
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import Stretch
from detr.weights.importers.converted import Converted, Foreign
from detr.weights.importers.tensors import ATTENTION_RULES, LAYER_RULES, count, has, renamed

_VIT = "backbone.body."
RULES: Rules = [
    # The mask head, under the authors' names and under those in transformers' memory
    (r"^(segmentation_head\.)?blocks\.", "mask_head.blocks."),
    (r"^(mask_head\.blocks\.\d+)\.(dwconv|depthwise_conv)", r"\1.depthwise"),
    (r"^(mask_head\.blocks\.\d+)\.(pwconv1|pointwise_conv)", r"\1.pointwise"),
    (r"^(mask_head\.blocks\.\d+)\.layernorm", r"\1.norm"),
    (r"^(segmentation_head\.)?spatial_features_proj", "mask_head.projection"),
    (r"^(segmentation_head\.)?query_features_proj", "mask_head.embedding"),
    (r"^(segmentation_head\.)?query_features_block\.norm(_in)?", "mask_head.mlp.0"),
    (r"^(segmentation_head\.)?query_features_block\.(layers\.0|mlp\.fc1)", "mask_head.mlp.1"),
    (r"^(segmentation_head\.)?query_features_block\.(layers\.2|mlp\.fc2)", "mask_head.mlp.3"),
    (r"^segmentation_(head\.)?bias", "mask_head.bias"),
    (r"^model\.model\.", "model."),
    # From the names that transformers uses in memory, which a Trainer's checkpoint has
    (r"^model\.backbone\.backbone", "backbone.0.encoder.encoder"),
    (r"^model\.backbone\.projector\.projector_layer", "backbone.0.projector.stages.0.0"),
    (r"^model\.backbone\.projector\.layer_norm", "backbone.0.projector.stages.0.1"),
    (r"^model\.reference_point_embed", "refpoint_embed"),
    (r"^(model|transformer)\.", ""),
    (r"\.attention\.o_proj", ".attention.output.dense"),
    (r"\.attention\.(?=[qkv]_proj)", ".attention.attention."),
    *ATTENTION_RULES,
    # Backbone and projector
    (r".*\.mask_token$|^_kp_active_mask$", ""),
    (r"^backbone\.0\.encoder\.encoder\.", _VIT),
    *((pattern.replace("^", f"(?<=^{_VIT})"), replacement) for pattern, replacement in dinov2.RULES),
    (r"^backbone\.0\.projector\.stages\.(\d+)\.1", r"neck.levels.\1.norm"),
    (r"^backbone\.0\.projector\.stages\.(\d+)\.0", r"neck.levels.\1"),
    (r"^(neck\.levels\.\d+)\.(cv|conv)1", r"\1.input"),
    (r"^(neck\.levels\.\d+)\.(cv|conv)2", r"\1.output"),
    (r"\.(m|bottlenecks)\.(\d+)\.(cv|conv)1", r".bottlenecks.\2.0"),
    (r"\.(m|bottlenecks)\.(\d+)\.(cv|conv)2", r".bottlenecks.\2.1"),
    (r"^(neck\..*)\.conv\.", r"\1.0."),
    (r"^(neck\.levels\.\d+\..+)\.(bn|norm)\.", r"\1.1."),
    # Queries
    (r"^enc_output\.(\d+)", r"queries.groups.\1.projection"),
    (r"^enc_output_norm\.(\d+)", r"queries.groups.\1.norm"),
    (r"^enc_out_class_embed\.(\d+)", r"queries.groups.\1.class_head"),
    (r"^enc_out_bbox_embed\.(\d+)", r"queries.groups.\1.box_head"),
    (r"^query_feat\.weight", "content"),
    (r"^refpoint_embed\.weight", "deltas"),
    # Decoder
    *LAYER_RULES,
    (r"^decoder\.layernorm", "decoder.norm"),
    (r"ref_point_head", "position"),
    (r"^class_embed", "decoder.class_head"),
    (r"^bbox_embed", "decoder.box_head"),
]
_VITS = {384: "facebook/dinov2-small", 768: "facebook/dinov2-base", 1024: "facebook/dinov2-large"}
_FIRST_PATCH = 14  # of the first release, "base", which also had other windows, blocks and input


def convert(foreign: Foreign) -> Converted:
    if any("keypoint" in name for name in foreign.tensors):
        raise InputError(f"{foreign.path} predicts keypoints. Name an RF-DETR for boxes or masks.")
    foreign.require(
        activation_function="silu",
        decoder_activation_function="relu",
        segmentation_head_activation_function="gelu",
        mask_downsample_ratio=4,
    )
    stated, family = _stated(foreign), read_config("rf_detr_n").model
    tensors = dinov2.with_packed_attention(renamed(foreign.tensors, RULES))
    if count(tensors, "neck.levels") != 1:
        raise InputError(
            f"{foreign.path} has several levels, as the first RF-DETR large had. Name a later one."
        )

    backbone = _backbone(family.backbone, tensors, stated)
    for block in range(max(backbone.vit_blocks), count(tensors, f"{_VIT}blocks")):  # nothing reads these
        tensors = {name: x for name, x in tensors.items() if not name.startswith(f"{_VIT}blocks.{block}.")}
    groups = count(tensors, "queries.groups")
    for name in ("content", "deltas"):
        tensors |= {f"queries.groups.{g}.{name}": x for g, x in enumerate(tensors.pop(name).chunk(groups))}
    sampling_heads = stated.get("ca_nheads") or family.sampling_heads or family.heads
    config = replace(
        family,
        backbone=backbone,
        width=len(tensors["decoder.norm.bias"]),
        heads=stated.get("sa_nheads", family.heads),
        sampling_heads=sampling_heads,
        feedforward=len(tensors["decoder.layers.0.feedforward.layers.0.bias"]),
        decoder_layers=count(tensors, "decoder.layers"),
        points=len(tensors["decoder.layers.0.cross_attention.weights.bias"]) // sampling_heads,
        queries=len(tensors["queries.groups.0.content"]),
        query_groups=groups,
    )
    if has(tensors, "mask_head"):
        config = replace(config, masks=True, mask_head="rf_detr")
    patch, rows = backbone.vit_patch, len(tensors["decoder.class_head.bias"])
    side = stated.get("resolution", 560 if patch == _FIRST_PATCH else patch * backbone.vit_positions)
    return Converted(
        config=config,
        tensors=tensors,
        rows=rows,
        preprocessing=Preprocessing(
            Stretch((side, side)),
            pad_multiple=patch * backbone.windows,
            antialias=_predates_albumentations(foreign),
        ),
        names=foreign.labels or _names(stated, rows),
    )


def _saved(foreign: Foreign, key: str) -> Mapping[str, Any]:
    saved = foreign.settings.get(key) or {}
    return vars(saved) if isinstance(saved, Namespace | SimpleNamespace) else saved


def _predates_albumentations(foreign: Foreign) -> bool:
    """Before release 1.5, which brought this argument, the authors' code resized with antialiasing."""
    return bool(arguments := _saved(foreign, "args")) and "aug_config" not in arguments


def _stated(foreign: Foreign) -> dict[str, Any]:
    """What no tensor tells, under the authors' names. Their files have it in one of two places, or nowhere."""
    settings, inner = foreign.settings, foreign.settings.get("backbone_config") or {}
    arguments, model = (_saved(foreign, key) for key in ("args", "model_config"))
    from_transformers = {
        "sa_nheads": settings.get("decoder_self_attention_heads"),
        "ca_nheads": settings.get("decoder_cross_attention_heads"),
        "num_windows": inner.get("num_windows"),
        "out_feature_indexes": inner.get("out_indices"),
    }
    return {
        key: value
        for each in (arguments, model, from_transformers)
        for key, value in each.items()
        if value is not None
    }


def _backbone(
    usual: BackboneConfig, tensors: Mapping[str, Tensor], stated: Mapping[str, Any]
) -> BackboneConfig:
    channels, _, _, patch = tensors[f"{_VIT}patch_embed.proj.weight"].shape
    windows, blocks = (4, [2, 5, 8, 11]) if patch == _FIRST_PATCH else (usual.windows, usual.vit_blocks)
    return replace(
        usual,
        name=_VITS[channels],
        windows=stated.get("num_windows", windows),
        vit_patch=patch,
        vit_positions=math.isqrt(tensors[f"{_VIT}pos_embed"].shape[1] - 1),
        vit_blocks=list(stated.get("out_feature_indexes", blocks)),
    )


def _names(stated: Mapping[str, Any], rows: int) -> list[str] | None:
    """The authors' code has one row more than classes. That is the last; in its first releases it was row 0, the
    parent category of a Roboflow dataset, which `num_classes` counted and `class_names` left out."""
    names = stated.get("class_names") or []
    names = [str(name) for name in (names.values() if isinstance(names, dict) else names)]
    return (
        [UNUSED, *names] if names and stated.get("num_classes") == rows == len(names) + 1 else names or None
    )
