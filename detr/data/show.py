"""A sheet of a split's pictures with their boxes."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from detr.config import DataConfig
from detr.data.transforms.sample import Sample
from detr.data.transforms.sources import Single
from detr.media.drawing import draw_boxes, draw_masks
from detr.structures.outlines import rle_of
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import Fit
from detr.structures.rle import bitmap_of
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
        return _grid(
            [
                _tile(augment(split, index, seed_sample(seed, 0, place)), split, captions)
                for place, index in places
            ]
        )


def _tile(sample: Sample, split: Split, captions: bool) -> Image.Image:
    sample = sample.resized(_CELL(*sample.size))
    return draw_boxes(
        sample.image if sample.outlines is None else draw_masks(sample.image, _masks(sample), sample.labels),
        sample.boxes,
        sample.labels,
        [split.classes.names[i] if captions else "" for i in sample.labels],
    )


def _masks(sample: Sample) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
    """The patch of each object inside its box, with its top and left."""
    assert sample.outlines is not None
    for outline, (left, top, right, bottom) in zip(
        sample.outlines.each(), sample.boxes.round().astype(int).tolist(), strict=True
    ):
        yield bitmap_of(rle_of(outline, sample.size))[top:bottom, left:right], (top, left)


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
