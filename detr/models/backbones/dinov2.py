"""DINOv2 from its makers' own repositories on the Hugging Face hub, which use transformers' layout."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from detr.config import BackboneConfig
from detr.errors import RunError
from detr.io.hub import hub_weights
from detr.models.backbones.timm_models import unavailable
from detr.models.renaming import rename

TIMM_NAMES = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}

RULES = [
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention", "attn"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
]


def load_published(body: nn.Module, config: BackboneConfig, key: str = "name") -> None:
    try:
        file = Path(config.weights).expanduser() if config.weights else hub_weights(config.name)
        if file is None:
            raise FileNotFoundError("the hub has no model.safetensors for it")
        tensors = with_packed_attention({rename(name, RULES): x for name, x in load_file(file).items()})
        tensors.pop("mask_token", None)
        body.load_state_dict(tensors)
    except RunError:
        raise
    except Exception as error:
        raise unavailable(config.name, config, error, key) from error


def with_packed_attention(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """timm has one layer for a block's queries, keys and values."""
    packed = dict(tensors)
    for name in [name for name in tensors if ".attn.query." in name]:
        parts = [packed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        packed[name.replace("query", "qkv")] = torch.cat(parts)
    return packed
