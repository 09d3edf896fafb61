"""From pictures to a torch model's input: the one path of training, evaluation and prediction."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor

from detr.media.resizing import resized
from detr.structures.batch import Batch
from detr.structures.preprocessing import Preprocessing


def resize(image: Image.Image, size: tuple[int, int]) -> Tensor:
    """An RGB picture as (3, height, width) uint8."""
    return torch.from_numpy(resized(image, size))


def pad_batch(images: Sequence[Tensor], size: tuple[int, int]) -> Batch:
    """(3, h, w) images, padded right and below to (height, width)."""
    padded = torch.zeros(len(images), 3, *size, dtype=images[0].dtype if images else torch.uint8)
    for canvas, image in zip(padded, images, strict=True):
        canvas[:, : image.shape[1], : image.shape[2]] = image
    sizes = torch.tensor([image.shape[1:] for image in images], dtype=torch.int64)
    return Batch(padded, sizes.reshape(-1, 2))


def normalise(batch: Batch, preprocessing: Preprocessing) -> Batch:
    """The batch in float32, with zeros on the padding. It never waits for the device."""
    images = batch.images.to(torch.float32, copy=True)
    # Scalars, since a tensor of means would have to be copied to the device.
    for channel, mean, std in zip(images.unbind(1), preprocessing.mean, preprocessing.std, strict=True):
        channel.sub_(255 * mean).div_(255 * std)
    below = torch.arange(images.shape[2], device=images.device) >= batch.sizes[:, :1]  # (B, H)
    beside = torch.arange(images.shape[3], device=images.device) >= batch.sizes[:, 1:]  # (B, W)
    images.masked_fill_(below[:, None, :, None] | beside[:, None, None, :], 0)
    return replace(batch, images=images)
