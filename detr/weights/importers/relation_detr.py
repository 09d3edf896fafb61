"""Relation-DETR and its siblings. The authors' files hold no config: it follows from names and shapes."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from torch import Tensor

from detr.config import BackboneConfig, DenoisingConfig, LossConfig, ModelConfig, read_config
from detr.io.events import log
from detr.models.renaming import Rules
from detr.structures.classes import UNUSED
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from detr.weights.importers.converted import Converted, Foreign
from detr.weights.importers.tensors import LAYER_RULES, count, has, renamed, resnet_name

RULES: Rules = [
    # From the hub's layout to that of the authors' files
    (r"^model\.backbone\.(conv_encoder\.)?model\.(_backbone\.)?", "backbone."),
    (r"^model\.", ""),
    (r"^level_embed$", "level_embeds"),
    (r"target_embed", "tgt_embed"),
    # Swin-L, FocalNet-L, ResNet
    (r"^backbone\.0\.features\.", "backbone.body."),
    (r"^backbone\.0\.patch_embed\.", "backbone.body.stem."),
    (r"^(backbone\.0\.layers\.\d\.blocks\.\d+\.norm\d)", r"\1_post"),
    *(
        (rf"^backbone\.0\.layers\.{n}\.downsample", f"backbone.body.layers_{n + 1}.downsample")
        for n in range(3)
    ),
    (r"^backbone\.0\.layers\.", "backbone.body.layers_"),
    (r"\.gamma_(\d)$", r".ls\1.gamma"),
    (r"^backbone\.1\.norm", "backbone.norms."),
    (r"^backbone\.(?=conv1|bn1|layer\d)", "backbone.body."),
    (r".*relative_position_index$", ""),
    (r"^neck\.convs", "neck.levels"),
    (r"^transformer\.", ""),
    # Layers. A decoder's norms are numbered out of their order.
    (r"^(decoder\.layers\.\d+)\.norm1", r"\1.cross_attention_norm"),
    (r"^(decoder\.layers\.\d+)\.norm2", r"\1.self_attention_norm"),
    *LAYER_RULES,
    (r"^(encoder\.layers\.\d+)\.self_attention", r"\1.attention"),
    # Encoder
    (r"^level_embeds", "encoder.level_embeddings"),
    (r"memory_fusion\.0", "fusion.mix"),
    (r"memory_fusion\.2", "fusion.output"),
    (r"memory_fusion\.3", "fusion.norm"),
    # Queries
    (r"^enc_output\.", "queries.features.projection."),
    (r"^enc_output_norm", "queries.features.norm"),
    (r"^encoder_(class|bbox)_head", r"queries.heads.0.\1_head"),
    (r"^hybrid_(class|bbox)_head", r"queries.heads.1.\1_head"),
    (r"^tgt_embed\.weight", "queries.contents.0"),
    (r"^hybrid_tgt_embed\.weight", "queries.contents.1"),
    (r"^refpoint_embed\.weight", "queries.anchors"),
    (r"^pos_trans\.", "queries.content.0."),
    (r"^pos_trans_norm", "queries.content.1"),
    (r"^denoising_generator\.label_encoder", "denoising.labels"),
    # Decoder
    (r"^decoder\.ref_point_head\.layers", "decoder.position.layers"),
    (r"^decoder\.ref_point_head", "queries.position"),
    (r"^decoder\.(class|bbox)_head", r"decoder.\1_heads"),
    (r"bbox_head", "box_head"),
    (r"position_relation_embedding\.pos_proj\.0", "relation.projection"),
]
_RELATION = "decoder.relation.projection"
_NAMES = "_classes_"


def convert(foreign: Foreign) -> Converted:
    foreign.require(activation_function="relu")
    tensors = renamed({name: x for name, x in foreign.tensors.items() if name != _NAMES}, RULES)
    config = _config(tensors, foreign.path)
    focalnet = config.backbone.name == "focalnet_l"
    for name, tensor in list(tensors.items()):
        if name.startswith(_RELATION) and not config.relation:
            del tensors[name]
        elif name == f"{_RELATION}.weight":
            tensors[name] = tensor.flatten(1)
        elif focalnet and name.startswith("backbone") and tensor.ndim == 2:
            tensors[name] = tensor[..., None, None]  # timm's linear layers are 1×1 convolutions
    # Only a file's name tells the FocalNet that was pretrained at the usual size from the one for COCO.
    large = focalnet and "800_1333" not in foreign.path.name
    return Converted(
        config=config,
        tensors=tensors,
        rows=len(tensors["decoder.class_heads.0.weight"]),
        preprocessing=Preprocessing(ShortSide(1200, 2000) if large else ShortSide(800, 1333)),
        names=_names(foreign),
    )


def _config(tensors: Mapping[str, Tensor], path: Path) -> ModelConfig:
    holds = partial(has, tensors)
    levels, width = tensors["encoder.level_embeddings"].shape
    if not holds(_RELATION):
        log.warning(
            "%s has no relation weights, which tell the number of heads. Assuming the paper's 8.", path
        )
    heads = len(tensors[f"{_RELATION}.bias"]) if holds(_RELATION) else 8
    config = ModelConfig(
        backbone=_backbone(tensors, levels, path),
        width=width,
        heads=heads,
        feedforward=len(tensors["encoder.layers.0.feedforward.layers.0.bias"]),
        encoder_layers=count(tensors, "encoder.layers"),
        decoder_layers=count(tensors, "decoder.layers"),
        levels=levels,
        points=len(tensors["encoder.layers.0.attention.weights.bias"]) // (heads * levels),
        # Without a table of queries no tensor tells their number; the authors use 300.
        queries=len(tensors["queries.contents.0"]) if holds("queries.contents.0") else 300,
        query_scale=holds("decoder.query_scale"),
        look_forward_twice=holds("decoder.norm"),
        relation=holds(_RELATION),
        memory_fusion=holds("encoder.fusion"),
        hybrid_queries=len(tensors["queries.contents.1"]) if holds("queries.contents.1") else 0,
        denoising=DenoisingConfig(kind="contrastive" if holds("denoising") else "none"),
        loss=LossConfig(classification="varifocal" if holds("encoder.fusion") else "focal"),
    )
    if config.backbone.name == "focalnet_l":
        config.denoising.queries = read_config("relation_detr_focalnet_l").model.denoising.queries
    if holds("queries.anchors"):
        config.query_source = "anchors"
        if holds("denoising"):
            config.denoising = DenoisingConfig(kind="simple", label_noise=0.2, box_noise=0.4)
    elif holds("queries.position"):
        config.query_source = "boxes"
        config.relation = False  # their Deformable DETR holds relation weights, and never applies them
    elif not holds("queries.contents.0"):
        config.query_source = "tokens"
    return config


def _backbone(tensors: Mapping[str, Tensor], levels: int, path: Path) -> BackboneConfig:
    maps = sum(tensors[f"neck.levels.{level}.0.weight"].shape[-1] == 1 for level in range(levels))
    if "backbone.body.stem.proj.weight" in tensors:
        return BackboneConfig(name="focalnet_l", maps=maps, frozen_stride=0, drop_path=0.5)
    if "backbone.body.0.0.weight" in tensors:
        return BackboneConfig(name="swin_l", maps=maps, drop_path=0.2)
    return BackboneConfig(name=resnet_name(tensors, path), maps=maps)


def _names(foreign: Foreign) -> list[str] | None:
    """By category id. A file has them as code points, with -1 after each name; an unused id is called "none"."""
    names = foreign.labels
    if _NAMES in foreign.tensors:
        points = foreign.tensors[_NAMES].flatten().tolist()
        names = "".join("\0" if point < 0 else chr(int(point)) for point in points).split("\0")[:-1]
    return names and [UNUSED if name == "none" else name for name in names]
