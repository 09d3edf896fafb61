"""The `.pth` files of Relation-DETR's authors. They hold no config: it follows from names and shapes."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from detr.checkpoints.foreign import count, read_state_dict, resnet_name
from detr.checkpoints.trained import TrainedModel, rebuild
from detr.config import BackboneConfig, DenoisingConfig, LossConfig, ModelConfig
from detr.console import log
from detr.errors import InputError
from detr.renaming import rename
from detr.structures.classes import UNUSED, Classes
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from detr.structures.settings import InferenceSettings

_RULES = [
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
    (r"^neck\.convs", "neck.levels"),
    (r"^transformer\.", ""),
    # Layers
    (r"^(encoder\.layers\.\d+)\.self_attn", r"\1.attention"),
    (r"^(encoder\.layers\.\d+)\.norm1", r"\1.attention_norm"),
    (r"^(encoder\.layers\.\d+)\.norm2", r"\1.feedforward_norm"),
    (r"^(decoder\.layers\.\d+\.\w+)_attn", r"\1_attention"),
    (r"^(decoder\.layers\.\d+)\.norm1", r"\1.cross_attention_norm"),
    (r"^(decoder\.layers\.\d+)\.norm2", r"\1.self_attention_norm"),
    (r"^(decoder\.layers\.\d+)\.norm3", r"\1.feedforward_norm"),
    (r"\.linear1\.", ".feedforward.layers.0."),
    (r"\.linear2\.", ".feedforward.layers.1."),
    (r"\.sampling_offsets\.", ".offsets."),
    (r"\.attention_weights\.", ".weights."),
    (r"\.value_proj\.", ".value."),
    (r"\.(output|out)_proj\.", ".output."),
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


def our_names(name: str) -> list[str]:
    """Our names for one of the authors' tensors: three for packed attention weights, otherwise one."""
    name = rename(name, _RULES)
    if "in_proj_" in name:
        return [name.replace("in_proj_", f"{part}.") for part in ("query", "key", "value")]
    return [name]


def import_authors(path: Path) -> TrainedModel:
    theirs = read_state_dict(path)
    names = theirs.pop("_classes_", None)
    tensors: dict[str, Tensor] = {}
    try:
        for name, tensor in theirs.items():
            ours = our_names(name)
            tensors.update(zip(ours, tensor.chunk(3) if len(ours) == 3 else [tensor], strict=True))
        config = _config(tensors, path)
        classes = _classes(names, len(tensors["decoder.class_heads.0.weight"]), path)
    except (KeyError, IndexError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"{path} is not a checkpoint of Relation-DETR or its siblings in the authors' layout. "
            "Name one of those, a weights file of ours, or a Hugging Face DETR."
        ) from error
    if conflict := config.conflict():
        raise InputError(f"{path} is of a variant that cannot be imported: {conflict}")

    focalnet = config.backbone.name == "focalnet_l"
    for name, tensor in list(tensors.items()):
        if name.startswith(_RELATION) and not config.relation:
            del tensors[name]
        elif name == f"{_RELATION}.weight":
            tensors[name] = tensor.flatten(1)
        elif focalnet and name.startswith("backbone") and tensor.ndim == 2:
            tensors[name] = tensor[..., None, None]  # timm's linear layers are 1×1 convolutions
        elif name.endswith("relative_position_index"):
            del tensors[name]
    resize = ShortSide(1200, 2000) if focalnet else ShortSide(800, 1333)
    settings = InferenceSettings(classes=classes, preprocessing=Preprocessing(resize))
    return TrainedModel(rebuild(config, len(classes), tensors, path), config, settings)


def _config(tensors: Mapping[str, Tensor], path: Path) -> ModelConfig:
    def has(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in tensors)

    levels, width = tensors["encoder.level_embeddings"].shape
    if not has(_RELATION):
        log.warning(
            "%s has no relation weights, which tell the number of heads. Assuming the paper's 8.", path
        )
    heads = len(tensors[f"{_RELATION}.bias"]) if has(_RELATION) else 8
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
        queries=len(tensors["queries.contents.0"]) if has("queries.contents.0") else 300,
        query_scale=has("decoder.query_scale"),
        look_forward_twice=has("decoder.norm"),
        relation=has(_RELATION),
        memory_fusion=has("encoder.fusion"),
        hybrid_queries=len(tensors["queries.contents.1"]) if has("queries.contents.1") else 0,
        denoising=DenoisingConfig("contrastive" if has("denoising") else "none"),
        loss=LossConfig("varifocal" if has("encoder.fusion") else "focal"),
    )
    if has("queries.anchors"):
        config.query_source = "anchors"
        if has("denoising"):
            config.denoising = DenoisingConfig("simple", label_noise=0.2, box_noise=0.4)
    elif has("queries.position"):
        config.query_source = "boxes"
        config.relation = False  # their Deformable DETR holds relation weights, and never applies them
    elif not has("queries.contents.0"):
        config.query_source = "tokens"
    return config


def _backbone(tensors: Mapping[str, Tensor], levels: int, path: Path) -> BackboneConfig:
    maps = sum(tensors[f"neck.levels.{level}.0.weight"].shape[-1] == 1 for level in range(levels))
    if "backbone.body.stem.proj.weight" in tensors:
        return BackboneConfig("focalnet_l", maps=maps, frozen_stride=0, drop_path=0.5)
    if "backbone.body.0.0.weight" in tensors:
        return BackboneConfig("swin_l", maps=maps, drop_path=0.2)
    return BackboneConfig(resnet_name(tensors, path), maps=maps)


def _classes(code_points: Tensor | None, rows: int, path: Path) -> Classes:
    """A class's row is its category id."""
    coco = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    if code_points is not None:
        text = "".join("\0" if point < 0 else chr(int(point)) for point in code_points.flatten().tolist())
        names = [UNUSED if name == "none" else name for name in text.split("\0")[:-1]]
    elif rows == len(coco):
        log.warning("%s names no classes. It has %d, so they are taken to be COCO's.", path, rows)
        names = [UNUSED if name in ("N/A", "__background__") else name for name in coco]
    else:
        log.warning("%s names no classes. They are called by their numbers.", path)
        names = [str(row) for row in range(rows)]
    # The authors' configs may give a model more rows than its dataset has ids.
    return Classes(tuple((names + [UNUSED] * rows)[:rows]), tuple(range(rows)))
