"""The original DETR as transformers saves it, read without transformers."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from detr.checkpoints.foreign import read_state_dict, resnet_name
from detr.checkpoints.trained import TrainedModel, rebuild
from detr.config import BackboneConfig, DenoisingConfig, LossConfig, ModelConfig
from detr.errors import InputError, first_line
from detr.renaming import rename
from detr.structures.classes import UNUSED, Classes
from detr.structures.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from detr.structures.resize import ShortSide
from detr.structures.settings import InferenceSettings

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_THRESHOLD = 0.9  # a softmax is sure of itself: the published model's best F1 on COCO photos is at 0.91
_RULES = [
    (r"^model\.", ""),
    (r"^backbone\.(conv_encoder\.)?model\.", "backbone.body."),
    # transformers' own ResNet, as in the `no_timm` revisions
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    *((rf"encoder\.stages\.{n}\.layers", f"layer{n + 1}") for n in range(4)),
    *((rf"\.layer\.{n}\.convolution", f".conv{n + 1}") for n in range(3)),
    *((rf"\.layer\.{n}\.normalization", f".bn{n + 1}") for n in range(3)),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    # The transformer
    (r"^input_projection", "neck"),
    (r"^query_position_embeddings\.weight", "queries"),
    (r"^decoder\.layernorm", "norm"),
    (r"^(en|de)coder\.layers", r"\1coder"),
    (r"self_attn", "self_attention"),
    (r"encoder_attn", "cross_attention"),
    (r"final_layer_norm", "feedforward_norm"),
    (r"_layer_norm", "_norm"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"(out|o)_proj", "output"),
    (r"(mlp\.)?fc1", "feedforward.layers.0"),
    (r"(mlp\.)?fc2", "feedforward.layers.1"),
    (r"^class_labels_classifier", "class_head"),
    (r"^bbox_predictor", "box_head"),
]


def download(name: str) -> Path:
    """The cached folder of a model on the hub."""

    def fetch(file: str) -> bool:
        try:
            hf_hub_download(name, file)
        except EntryNotFoundError:
            return False
        return True

    try:
        folder = Path(hf_hub_download(name, "config.json")).parent
        _settings(folder)  # refuses another kind of model before its weights are fetched
        fetch("preprocessor_config.json")
        any(fetch(file) for file in _WEIGHTS)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} is no file or folder here, and could not be fetched from the Hugging Face hub "
            f"({first_line(error)}). Check the path or the name, and the network."
        ) from error
    return folder


def import_huggingface(folder: Path) -> TrainedModel:
    settings = _settings(folder)
    file = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    if file is None:
        raise InputError(f"{folder} holds neither {' nor '.join(_WEIGHTS)}. Copy or download it again.")
    tensors = {rename(name, _RULES): tensor for name, tensor in read_state_dict(file).items()}
    inner = settings.get("backbone_config") or {}
    try:
        config = ModelConfig(
            architecture="dense",
            backbone=BackboneConfig(
                resnet_name(tensors, folder),
                maps=1,
                dilated=bool(settings.get("dilation")) or inner.get("output_stride") == 16,
            ),
            width=len(tensors["norm.weight"]),
            heads=settings.get("encoder_attention_heads", 8),
            feedforward=len(tensors["encoder.0.feedforward.layers.0.bias"]),
            encoder_layers=settings.get("encoder_layers", 6),
            decoder_layers=settings.get("decoder_layers", 6),
            dropout=settings.get("dropout", 0.1),
            queries=len(tensors["queries"]),
            relation=False,
            hybrid_queries=0,
            denoising=DenoisingConfig("none"),
            loss=LossConfig("softmax", class_cost=1.0, no_object_weight=settings.get("eos_coefficient", 0.1)),
        )
        rows = range(len(tensors["class_head.bias"]) - 1)
    except KeyError as error:
        raise InputError(f"{file} lacks the tensor {error}. Name a DetrForObjectDetection model.") from error
    names = [str(settings.get("id2label", {}).get(str(row), f"LABEL_{row}")) for row in rows]
    classes = Classes(tuple(UNUSED if name == "N/A" else name for name in names), tuple(rows))
    return TrainedModel(
        module=rebuild(config, len(classes), tensors, file),
        config=config,
        settings=InferenceSettings(
            classes=classes, preprocessing=_preprocessing(folder), threshold=_THRESHOLD
        ),
    )


def _settings(folder: Path) -> dict[str, Any]:
    settings = _read_json(folder / "config.json")
    supported = {
        "model_type": "detr",
        "position_embedding_type": "sine",
        "activation_function": "relu",
        "decoder_attention_heads": settings.get("encoder_attention_heads", 8),
    }
    for key, value in supported.items():
        if settings.get(key, value) != value:
            raise InputError(
                f"{folder / 'config.json'} has {key}={settings[key]}, and only {value} can be imported. "
                "Name an original DETR, such as facebook/detr-resnet-50."
            )
    return settings


def _preprocessing(folder: Path) -> Preprocessing:
    file = folder / "preprocessor_config.json"
    settings = _read_json(file) if file.is_file() else {}
    size = settings.get("size", 800)
    if isinstance(size, int):
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    if size.get("shortest_edge"):
        sides = [size["shortest_edge"], size.get("longest_edge") or 1333]
    else:  # a box to fit the picture in
        sides = sorted(size.get(key) or size.get(f"max_{key}") or 800 for key in ("height", "width"))
    mean, std = settings.get("image_mean", IMAGENET_MEAN), settings.get("image_std", IMAGENET_STD)
    return Preprocessing(ShortSide(*sides), tuple(mean), tuple(std), pad_multiple=1)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path} is no JSON object ({first_line(error)}). Copy or download it again."
        ) from error
