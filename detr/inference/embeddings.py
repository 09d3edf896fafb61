"""How pictures look to a ViT that has seen no labels. `auto` uses the same one, so it is usually downloaded."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from detr.config import BackboneConfig
from detr.errors import InputError, first_line
from detr.media.resizing import resized
from detr.models.backbones.vit import plain_vit
from detr.runtime.devices import choose_device
from detr.runtime.precision import autocast, fast_precision

_VIT = BackboneConfig(name="facebook/dinov2-small")
_PATCHES_AT_ONCE = 4096


class Embedder:
    def __init__(self, device: object = None) -> None:
        try:
            vit = plain_vit(_VIT, pretrained=True)
        except InputError as error:
            raise InputError(
                f"{_VIT.name} could not be downloaded ({first_line(error.__cause__ or error)}). Check the network."
            ) from error
        is_an_exports = str(device).startswith(("tensorrt", "openvino"))
        self._device = choose_device(None if is_an_exports else device)  # type: ignore[arg-type]
        self._vit, self._precision = vit.to(self._device).eval(), fast_precision(self._device) or "auto"

    @torch.no_grad()
    def __call__(self, pictures: Sequence[Image.Image], patches: int, rim: int = 0) -> np.ndarray:
        """(n, channels) of length 1: the class token, beside the mean of the patches that are not on the `rim`.

        Each picture is stretched to a square of so many `patches` a side.
        """
        vit, parts = self._vit, []
        size, step = (
            tuple(patches * side for side in vit.patch_embed.patch_size),
            _PATCHES_AT_ONCE // patches**2,
        )
        mean, std = (torch.tensor(vit.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
        for start in range(0, len(pictures), step):
            images = torch.from_numpy(
                np.stack([resized(each, size) for each in pictures[start : start + step]])
            )
            with autocast(self._device, self._precision):
                tokens = vit.forward_features(((images / 255 - mean) / std).to(self._device)).float()
            grid = tokens[:, vit.num_prefix_tokens :].unflatten(1, (patches, patches))
            both = torch.stack(
                [tokens[:, 0], grid[:, rim : patches - rim, rim : patches - rim].mean((1, 2))], 1
            )
            parts.append(F.normalize(F.normalize(both, dim=2).flatten(1)).cpu().numpy())
        return np.concatenate(parts)
