"""A sheet of a split's pictures with their boxes."""

import math

import numpy as np
from PIL import Image

from detr.config import DataConfig
from detr.data.transforms.sample import Sample
from detr.data.transforms.sources import Single
from detr.media.drawing import draw_boxes
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import Fit
from detr.structures.split import Split

_CELL = Fit((480, 480))
_GAP = 6


def draw_sheet(
    split: Split, config: DataConfig | None, count: int, seed: int, captions: bool = True
) -> Image.Image:
    """`count` random images; as training would see them if a `config` is given."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(split))
    if config is None:
        samples = (Single(_CELL)(split, index, rng) for index in order[:count])
        return _grid([_tile(sample, split, captions) for sample in samples])

    from detr.data.seeding import global_generators_restored, seed_sample  # these import torch
    from detr.data.transforms.presets import build_augmentation

    augment = build_augmentation(
        config, Preprocessing(config.resize_rule()), class_counts=split.class_counts().tolist()
    )
    with global_generators_restored():
        places = enumerate(np.resize(order, count).tolist())
        samples = (augment(split, index, seed_sample(seed, 0, place)) for place, index in places)
        return _grid([_tile(sample, split, captions) for sample in samples])


def _tile(sample: Sample, split: Split, captions: bool) -> Image.Image:
    sample = sample.resized(_CELL(*sample.size))
    image = sample.image
    for shapes in sample.by_task.values():
        image = shapes.drawn(image, sample.boxes, sample.labels)
    names = [split.classes.names[label] if captions else "" for label in sample.labels]
    return draw_boxes(image, sample.boxes, sample.labels, names, rotated=sample.corners)


def _grid(tiles: list[Image.Image]) -> Image.Image:
    columns = math.ceil(math.sqrt(len(tiles)))
    width, height = (max(sides) + _GAP for sides in zip(*(tile.size for tile in tiles), strict=True))
    sheet = Image.new(
        "RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), "#202020"
    )
    for place, tile in enumerate(tiles):
        row, column = divmod(place, columns)
        left, top = (width + _GAP - tile.width) // 2, (height + _GAP - tile.height) // 2
        sheet.paste(tile, (column * width + left, row * height + top))
    return sheet
