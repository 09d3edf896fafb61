"""Transforms of one picture, and ways to combine them."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from detr.data.transforms.sample import Sample, Transform
from detr.structures.resize import Fit, Resize, ShortSide

LEAST_VISIBLE = 0.25  # of a box's area, in a crop or after a turn


class Chain:
    def __init__(self, *steps: Transform) -> None:
        self.steps = steps

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        for step in self.steps:
            sample = step(sample, rng)
        return sample


@dataclass(frozen=True)
class Maybe:
    chance: float
    step: Transform

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return self.step(sample, rng) if rng.random() < self.chance else sample


def mirror(sample: Sample, rng: np.random.Generator) -> Sample:
    mirrored = sample.image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return sample.moved(mirrored, scale=(-1, 1), shift=(mirrored.width, 0))


@dataclass(frozen=True)
class Turn:
    """Half of the samples, about their middle."""

    most: float = 0  # degrees

    def degrees(self, sample: Sample, rng: np.random.Generator) -> float:
        if not self.most or rng.random() < 0.5:
            return 0
        if sample.corners is None and self.most >= 90:  # only these keep an upright box tight
            return rng.choice([-90, 90, 180] if self.most == 180 else [-90, 90])
        return rng.uniform(-self.most, self.most)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if not (degrees := self.degrees(sample, rng)):
            return sample
        return sample.turned(degrees, np.divide(sample.image.size, 2), sample.size).clipped(LEAST_VISIBLE)


@dataclass(frozen=True)
class RandomResize:
    """By one of several rules, with the filter of evaluation."""

    rules: tuple[Resize, ...]

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return sample.resized(self.rules[rng.integers(len(self.rules))](*sample.size))


@dataclass(frozen=True)
class ResizeAndCrop:
    """DETR's crop: resize to one of several short sides, then cut out sides between two lengths."""

    short_sides: tuple[int, ...]
    least: int
    most: int

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        short_side = self.short_sides[rng.integers(len(self.short_sides))]
        zoomed = ShortSide(short_side, long_side=2**31)(*sample.size)
        height, width = (int(rng.integers(self.least, min(side, self.most) + 1)) for side in zoomed)
        return sample.random_window(zoomed, (height, width), rng)


@dataclass(frozen=True)
class ScaleJitter:
    """Large-scale jitter: fit the picture to 0.1 to 2 times a square, and cut out what the square holds."""

    side: int

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        long_side = round(self.side * rng.uniform(0.1, 2))
        zoomed = Fit((long_side, long_side))(*sample.size)
        return sample.random_window(zoomed, (self.side, self.side), rng)


@dataclass(frozen=True)
class ZoomOut:
    """Set the picture on a canvas of up to four times its sides.

    torchvision's keeps every pixel, and needs gigabytes for a large photo. This canvas stays within `limit`.
    """

    limit: Resize
    fill: tuple[int, ...]  # RGB

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        ratio = rng.uniform(1, 4)
        height, width = (round(side * ratio) for side in sample.size)
        height, width = min((height, width), self.limit(height, width))
        inner = sample.resized((max(1, round(height / ratio)), max(1, round(width / ratio))))
        top, left = (
            int(rng.integers(height - inner.size[0] + 1)),
            int(rng.integers(width - inner.size[1] + 1)),
        )
        canvas = Image.new("RGB", (width, height), self.fill)
        canvas.paste(inner.image, (left, top))
        return inner.moved(canvas, shift=(left, top))


@dataclass(frozen=True)
class IfCroppable:
    """Guards SSD's crop, which searches in vain without a box, and divides by zero on a thin picture."""

    step: Transform

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return self.step(sample, rng) if len(sample.boxes) and min(sample.size) >= 4 else sample
