"""Masks for boxes, from SAM 2.1 (arXiv 2408.00714)."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from detr.errors import InputError, RunError, first_line
from detr.io.hub import hub_weights
from detr.media.resizing import resized
from detr.runtime.devices import choose_device
from detr.runtime.precision import autocast, fast_precision
from detr.structures.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from detr.structures.tiling import Tiling
from detr.tasks.masks.polygons import NO_OUTLINE, simplified
from detr.tasks.masks.rle import rle_of_patch

_SMALL = 1 / 32  # of a window's side: 8 cells of SAM's mask
_SMALLEST_WINDOW = 512  # pixels, which SAM enlarges twice
_BOXES_AT_ONCE = 8


class Outliner:
    def __init__(self, name: str, device: str | None) -> None:
        try:
            from transformers import Sam2Model
            from transformers.utils import logging
        except ImportError:
            raise InputError('Outlining takes: pip install "relation-detr[outline]"') from None
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # the file also holds what tracks objects in a video
        try:
            if not Path(name).is_dir():
                hub_weights(name)
            model: Any = Sam2Model.from_pretrained(name, use_safetensors=True)
        except RunError:
            raise
        except Exception as error:  # the hub's, the disk's or transformers'
            raise InputError(
                f"Cannot load {name} ({first_line(error)}). Check the network, or name a SAM 2 folder with --model."
            ) from error
        finally:
            logging.set_verbosity(verbosity)
        self._device = choose_device(device)
        self._model, self._precision = model.to(self._device).eval(), fast_precision(self._device) or "auto"
        self._side = model.config.prompt_encoder_config.image_size

    def __call__(self, picture: Image.Image, corners: np.ndarray) -> list[tuple[np.ndarray, float]]:
        """For each box, an outline within it, and the IoU that SAM expects of that."""
        by_window, found = defaultdict(list), {}
        for row, box in enumerate(corners):
            by_window[_window_for(box, picture.size)].append(row)
        for window, rows in by_window.items():
            origin, scale = (
                np.tile(window[:2], 2),
                np.tile(self._side / np.subtract(window[2:], window[:2]), 2),
            )
            embeddings = self._encoded(picture.crop(window))
            for start in range(0, len(rows), _BOXES_AT_ONCE):
                own = rows[start : start + _BOXES_AT_ONCE]
                for row, logits, iou in zip(
                    own, *self._decoded(embeddings, (corners[own] - origin) * scale), strict=True
                ):
                    found[row] = _outline(logits, corners[row], window, picture.size), iou
        return [found[row] for row in range(len(corners))]

    @torch.no_grad()
    def _encoded(self, picture: Image.Image) -> list[torch.Tensor]:
        pixels = resized(picture, (self._side, self._side)) / np.float32(255)
        mean, std = np.array([IMAGENET_MEAN, IMAGENET_STD], np.float32)[..., None, None]
        with autocast(self._device, self._precision):
            maps = self._model.get_image_embeddings(
                torch.tensor((pixels - mean) / std, device=self._device)[None]
            )
        return [each.float() for each in maps]

    @torch.no_grad()
    def _decoded(
        self, embeddings: list[torch.Tensor], corners: np.ndarray
    ) -> tuple[torch.Tensor, list[float]]:
        """In float32, since half a precision would move a box by pixels."""
        boxes = torch.tensor(corners, dtype=torch.float32, device=self._device)[None]
        output = self._model(image_embeddings=embeddings, input_boxes=boxes, multimask_output=False)
        return output.pred_masks[0, :, 0].cpu(), output.iou_scores[0, :, 0].tolist()


def _window_for(box: np.ndarray, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """The whole picture; or for a small object the tile, of half that side or a quarter and so on, around it."""
    side = max(size)
    while (box[2:] - box[:2]).max() < _SMALL * side and side >= 2 * _SMALLEST_WINDOW:
        side = -(-side // 2)
    tiles = Tiling(side).tiles(size[1], size[0])
    room = np.hstack([box[:2] - tiles[:, :2], tiles[:, 2:] - box[2:]]).min(1)
    return tuple(tiles[room.argmax()].tolist())


def _outline(
    logits: torch.Tensor, box: np.ndarray, window: tuple[int, ...], size: tuple[int, int]
) -> np.ndarray:
    """From the logits of the whole window, read only at the pixels of the box."""
    low, high = np.floor(box[:2]).astype(int).clip(0), np.minimum(np.ceil(box[2:]).astype(int), size)
    x, y = ((torch.arange(low[n], high[n]) + 0.5 - window[n]) / (window[n + 2] - window[n]) for n in (0, 1))
    places = 2 * torch.stack(torch.meshgrid(x, y, indexing="xy"), -1) - 1
    patch = (
        F.grid_sample(logits[None, None], places[None], padding_mode="border", align_corners=False)[0, 0] > 0
    )
    rle = rle_of_patch(patch.numpy(), (low[1], low[0]), size[::-1])
    return simplified(rle) if patch.any() else NO_OUTLINE
