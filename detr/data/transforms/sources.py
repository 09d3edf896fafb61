"""Where a sample starts: one image of a split, or several made into one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from detr.data.images import read_reduced
from detr.data.transforms.sample import Sample
from detr.structures.preprocessing import Preprocessing
from detr.structures.split import Split

Source = Callable[[Split, int, np.random.Generator], Sample]


def load(split: Split, index: int, scale: float = 1.0) -> Sample:
    """An image with its boxes, crowds left out. It may come smaller, down to `scale` of its size."""
    image, factor = read_reduced(split.files[index], bool(split.upright[index]), max(1, 1 / scale))
    rows = split.rows(index)
    kept = ~split.crowd[rows]
    boxes = split.boxes[rows][kept] / factor
    boxes[:, 2:] += boxes[:, :2]
    return Sample(image, boxes, split.labels[rows][kept]).clipped()


@dataclass(frozen=True)
class Single:
    """One image, with at least the detail that resizing to `detail` would keep; all of it if that is None."""

    detail: Preprocessing | None

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        size = split.sizes[index].tolist()
        return load(split, index, max(self.detail.resized(*size)) / max(size) if self.detail else 1)
