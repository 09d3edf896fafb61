"""The named augmentations. Their sizes are stated for a short side of 800, and scale with it."""

from dataclasses import dataclass

import numpy as np

from detr.config import DataConfig
from detr.data.transforms.sample import Sample, Transform
from detr.data.transforms.sources import Single, Source
from detr.data.transforms.steps import Chain, Maybe, Resize, ResizeAndCrop, mirror
from detr.errors import InputError, did_you_mean
from detr.structures.preprocessing import Preprocessing
from detr.structures.split import Split

PRESETS = ("basic", "hflip", "multiscale", "detr")


@dataclass(frozen=True)
class Augmentation:
    source: Source
    transform: Transform
    limit: Preprocessing  # no sample is larger than this would resize it to
    crop_aspect: float = 1.0  # a sample has its image's shape, or one no more oblong than this

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        return self.transform(self.source(split, index, rng), rng)


def build_augmentation(config: DataConfig, size: Preprocessing, plain: bool = False) -> Augmentation:
    def scaled(*sides: int) -> tuple[int, ...]:
        return tuple(round(side * size.short_side / 800) for side in sides)

    flip = Maybe(0.5 if config.flip else 0, mirror)
    fit = Resize((size.short_side,), size.long_side)
    multiscale = Resize(scaled(*range(480, 801, 32)), size.long_side)
    match config.preset:
        case "basic":
            return Augmentation(Single(size), fit, size)
        case "hflip":
            return Augmentation(Single(size), Chain(fit, flip), size)
        case "multiscale":
            return Augmentation(Single(size), Chain(multiscale, flip), size)
        case "detr":
            crop = Maybe(0.5, ResizeAndCrop(scaled(400, 500, 600), *scaled(384, 600)))
            return Augmentation(Single(size), Chain(crop, multiscale, flip), size, 600 / 384)
    raise InputError(f"data.preset cannot be {config.preset}.{did_you_mean(config.preset, PRESETS)}")
