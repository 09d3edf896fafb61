"""Where a sample starts: one image of a split, or several made into one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from detr.data.transforms.sample import Sample
from detr.structures.detections import xywh_to_corners
from detr.structures.resize import Resize
from detr.structures.split import Split

Source = Callable[[Split, int, np.random.Generator], Sample]

_LEAST_VISIBLE = 0.1  # of a box's area, at the cut edge of an image that is mixed in
_MOST_HIDDEN = 0.1  # of a box's area, under all that is pasted


def load(split: Split, index: int, scale: float = 1.0) -> Sample:
    """An image with its boxes, crowds left out. It may come smaller, down to `scale` of its size."""
    picture, factor = split.reduced_picture(index, max(1, 1 / scale))
    objects = split.annotations[split.rows(index)]
    objects = objects[~objects.crowd | (objects.labels < 0)]
    return Sample(
        image=picture,
        boxes=xywh_to_corners(objects.boxes / factor),
        labels=objects.labels,
        by_task={task: shapes.moved(1 / factor) for task, shapes in objects.by_task.items()},
        unlabelled=()
        if split.unlabelled is None
        else tuple(np.flatnonzero(split.unlabelled[index]).tolist()),
    ).clipped()


@dataclass(frozen=True)
class Single:
    """One image, with at least the detail that resizing to `detail` would keep; all of it if that is None."""

    detail: Resize | None

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        if self.detail is None:
            return load(split, index)
        size = split.sizes[index].tolist()
        # Only a factor that divides both sides keeps the shape, and with it the size after resizing.
        return load(split, index, max(_scale(self.detail, size), 1 / math.gcd(*size, 8)))


@dataclass(frozen=True)
class Either:
    first: Source
    second: Source

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        return (self.first if rng.random() < 0.5 else self.second)(split, index, rng)


@dataclass(frozen=True)
class Mosaic:
    """Parts of four images around a random centre, each at half to all of its size in evaluation.

    The canvas has the first image's shape, so batches stay grouped. Only what shows is resized.
    """

    size: Resize

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        height, width = (max(2, side) for side in self.size(*split.sizes[index].tolist()))
        y, x = (round(side * rng.uniform(0.3, 0.7)) for side in (height, width))
        cells = [(0, 0, y, x), (0, x, y, width - x), (y, 0, height - y, x), (y, x, height - y, width - x)]
        canvas, parts = Image.new("RGB", (width, height)), []
        images = rng.permutation([index, *rng.integers(len(split), size=3)])
        for image, (top, left, cell_height, cell_width) in zip(images, cells, strict=True):
            scale = _scale(self.size, split.sizes[image].tolist()) * rng.uniform(0.5, 1)
            part = _covering(split, image, scale, (cell_height, cell_width), rng)
            canvas.paste(part.image, (left, top))
            parts.append(part.moved(canvas, shift=(left, top)))
        return Sample.join(parts)


@dataclass(frozen=True)
class Mixup:
    """A sample blended about evenly with another image, and the boxes of both."""

    source: Source
    size: Resize

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        first = self.source(split, index, rng)
        first = first.resized(self.size(*first.size))
        second = _covering(split, int(rng.integers(len(split))), 0, first.size, rng)
        blend = Image.blend(first.image, second.image, rng.beta(32, 32))
        return replace(Sample.join([first, second]), image=blend)


@dataclass(frozen=True)
class CopyPaste:
    """Up to four boxes of another image, pasted as rectangles where they hide little of any other."""

    source: Source
    size: Resize

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        sample = self.source(split, index, rng)
        sample = sample.resized(self.size(*sample.size))
        donor = Single(self.size)(split, int(rng.integers(len(split))), rng)
        canvas, hidden = sample.image.copy(), np.zeros(len(sample))  # the hidden share of each box
        for row in rng.permutation(len(donor.boxes))[:4]:
            patch = _cut_out(donor, row, _scale(self.size, list(donor.size)) * rng.uniform(0.5, 1.25))
            room = np.subtract(canvas.size, patch.image.size)
            if room.min() < 0:
                continue
            # 20 tries, against every box.
            boxes, starts = sample.boxes, rng.integers(room + 1, size=(20, 1, 2))
            sides = np.minimum(starts + patch.image.size, boxes[:, 2:]) - np.maximum(starts, boxes[:, :2])
            covered = hidden + sides.clip(0).prod(2) / (boxes[:, 2:] - boxes[:, :2]).prod(1)
            for trial in np.flatnonzero((covered <= _MOST_HIDDEN).all(1))[:1]:
                left, top = starts[trial, 0].tolist()
                canvas.paste(patch.image, (left, top))
                sample = Sample.join([sample, patch.moved(canvas, shift=(left, top))])
                hidden = np.concatenate([covered[trial], np.zeros(len(patch))])
        return replace(sample, image=canvas)


def _scale(size: Resize, shape: list[int]) -> float:
    return max(size(*shape)) / max(shape)


def _covering(
    split: Split, index: int, scale: float, size: tuple[int, int], rng: np.random.Generator
) -> Sample:
    """A random part of `size` from an image at `scale`, or larger if it takes that to fill the part."""
    shape = split.sizes[index]
    scale = max(scale, *(size / shape))
    height, width = np.maximum(size, np.rint(shape * scale)).astype(int).tolist()
    return load(split, index, scale).random_window((height, width), size, rng, _LEAST_VISIBLE)


def _cut_out(sample: Sample, row: int, scale: float) -> Sample:
    """One box's rectangle at `scale`, with every box that lies at least half in it."""
    height, width = (max(1, round(side * scale)) for side in sample.size)
    box = sample.boxes[row] / (sample.image.size * 2) * (width, height, width, height)
    left, top = int(box[0]), int(box[1])
    size = min(height, math.ceil(box[3])) - top, min(width, math.ceil(box[2])) - left
    return sample.window((height, width), (top, left), size, least_visible=0.5)
