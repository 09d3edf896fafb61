"""What the recipe needs to know about a dataset."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from detr.structures.split import Split
from detr.tasks import tasks_named

_FULL_SAY = 20  # boxes: a class with fewer counts for less, so that one stray label decides nothing


@dataclass(frozen=True)
class DataProfile:
    """A "side" is the square root of an area. Box statistics weigh all classes alike, as AP does."""

    images: int
    side: float  # of the median image, in its own pixels
    aspect: float  # of the median image: its long side over its short one
    most_aspect: float  # that of the more oblong ones
    small_box: float  # the side of a smaller box, as a fraction of its image's side
    large_box: float  # the long side of a larger box, likewise
    detail: float = 1  # see `ShapeTask.detail`

    @property
    def shape(self) -> tuple[int, int]:
        """The short and the long side of the median image."""
        return round(self.side / self.aspect**0.5), round(self.side * self.aspect**0.5)

    @classmethod
    def of(cls, split: Split) -> Self:
        sides, aspects = np.sqrt(split.sizes.prod(1)), split.sizes.max(1) / split.sizes.min(1)
        boxes = split.boxes[~split.crowd, 2:] / sides[split.box_images()[~split.crowd], None]
        weights = 1 / split.class_counts().clip(_FULL_SAY)[split.labels[~split.crowd]]
        return cls(
            images=len(split),
            side=float(np.median(sides)),
            aspect=float(np.median(aspects)),
            most_aspect=float(np.quantile(aspects, 0.9)),
            small_box=_quantile(np.sqrt(boxes.prod(1)), weights, 0.2),
            large_box=_quantile(boxes.max(1), weights, 0.93),
            detail=max([1, *(task.detail for task in tasks_named(split.annotations.by_task))]),
        )


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(weights[order].cumsum(), share * weights.sum())]])
