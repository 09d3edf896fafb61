"""Training on parts of an image: tiles, and the crops of the preset `crops`."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from detr.data.transforms.lookalikes import centre_of_a_lookalike
from detr.data.transforms.sample import Sample
from detr.data.transforms.sources import load
from detr.data.transforms.steps import LEAST_VISIBLE, Turn
from detr.structures.resize import Resize
from detr.structures.split import Split
from detr.structures.tiling import InputScale

_AIMED = 0.8  # the share of crops that are placed around an object; the rest teach the background
_LARGE = 0.5  # of a tile's side: seams are likely to cut a larger object
_WHOLE_PICTURES = 0.25  # of the samples from an image with such an object
_BYTES_A_PIXEL = 4  # as Pillow stores RGB


@dataclass
class Prescaled:
    """One image at the model's scale. It keeps those that fit into `budget` bytes, since a crop is a small part of
    an image, and decoding the whole can cost more than the step. A sample does not depend on what was kept."""

    scale: InputScale
    budget: float = 0
    _kept: dict[int, Sample] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        if index in self._kept:
            return self._kept[index]
        height, width = split.sizes[index].tolist()
        size = self.scale(height, width)
        sample = load(split, index, max(size[0] / height, size[1] / width)).resized(size)
        if (cost := picture_bytes(*size)) <= self.budget:
            self._kept[index], self.budget = sample, self.budget - cost
        return sample


def picture_bytes(height: Any, width: Any) -> Any:
    return _BYTES_A_PIXEL * height * width


@dataclass(frozen=True)
class AimedCrop:
    """Zoom at random, and cut out a window. Most windows hold a chosen object, and rare classes are chosen first."""

    side: int | None  # of the window at the input; None is the size of the picture there
    scale: InputScale | None  # from the picture to the input; None if it is at that scale already
    class_counts: tuple[int, ...]  # the boxes of each label in the split; empty if all are to count alike
    zoom: float = 1.0  # the most by which it enlarges or shrinks
    stretch: float = 1.0  # the same, for each side by itself
    whole: Resize | None = None  # with tiles: how the pass over the whole picture sees it
    negatives: float = 0  # the share of the aimed windows that hold an object's lookalike instead
    turn: Turn = field(default_factory=Turn)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        size = self.scale(*sample.size) if self.scale else sample.size
        if self.whole and self._has_large_object(sample, size) and rng.random() < _WHOLE_PICTURES:
            return sample.resized(self.whole(*sample.size))
        zoom: Any = math.exp(rng.uniform(-1, 1) * math.log(self.zoom))
        if self.stretch != 1:
            zoom *= self.stretch ** rng.uniform(-1, 1, 2)
        zoomed = np.maximum(1, np.rint(np.multiply(size, zoom))).astype(int)
        window = np.minimum(zoomed, self.side or size)
        if (sample.labels >= 0).any() and rng.random() < _AIMED:
            corner = self._aim(sample, rng) * zoomed - window * rng.uniform(0.1, 0.9, 2)
        else:  # it may overshoot, so that the borders are seen as often as the middle
            corner = rng.uniform(-0.15 * window, zoomed - 0.85 * window)
        corner = np.rint(corner).astype(int).clip(0, zoomed - window)
        if not (degrees := self.turn.degrees(sample, rng)):
            return _window(sample, zoomed, corner, window)
        # From a wider window, so that the corners show the picture too.
        centre, reach = corner + window / 2, np.hypot(*window) / 2
        start, end = (np.rint(centre + side * reach).astype(int).clip(0, zoomed) for side in (-1, 1))
        wider = _window(sample, zoomed, start, end - start)
        return wider.turned(degrees, (centre - start)[::-1], tuple(window.tolist())).clipped(LEAST_VISIBLE)

    def _aim(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        """y and x, as fractions of the picture."""
        counts = (
            np.take(self.class_counts, sample.labels, mode="clip")
            if self.class_counts
            else np.ones(len(sample))
        )
        chances = (sample.labels >= 0) / counts.clip(1)
        box = sample.boxes[rng.choice(len(sample), p=chances / chances.sum())]
        if self.negatives and rng.random() < self.negatives:
            return centre_of_a_lookalike(sample, box, rng)
        return (box[[1, 0]] + box[[3, 2]]) / 2 / sample.size

    def _has_large_object(self, sample: Sample, size: tuple[int, int]) -> bool:
        assert self.whole is not None
        sides = (sample.boxes[:, 2:] - sample.boxes[:, :2]) / sample.image.size * size[::-1]
        return bool((sides > _LARGE * self.whole.sides[0]).any())


def _window(sample: Sample, zoomed: np.ndarray, corner: np.ndarray, size: np.ndarray) -> Sample:
    return sample.window(tuple(zoomed.tolist()), tuple(corner.tolist()), tuple(size.tolist()), LEAST_VISIBLE)


@dataclass(frozen=True)
class Exposure:
    """Change contrast and brightness, each by up to about the share `strength`."""

    strength: float
    gamma: float = 0  # the most by which its logarithm changes, and half as much again for each colour

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        contrast, brightness = rng.uniform(-self.strength, self.strength, 2)
        levels = (np.arange(256) - 128) * math.exp(contrast) + 128 + 64 * brightness
        levels = np.tile(levels.clip(0, 255), (3, 1))
        if self.gamma:
            exponents = np.exp(self.gamma * (rng.uniform(-1, 1) + rng.uniform(-0.5, 0.5, (3, 1))))
            levels = 255 * (levels / 255) ** exponents
        return replace(sample, image=sample.image.point(levels.round().astype(int).ravel().tolist()))
