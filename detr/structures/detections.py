"""What a detector found: on one picture, and on a whole split."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from PIL import Image, ImageOps

from detr.drawing import draw_boxes
from detr.structures.classes import Classes
from detr.structures.instances import Instances

Array = TypeVar("Array")


class Decoded(NamedTuple, Generic[Array]):
    """The K best detections on each image of a batch, best first: what a model, a backend and an export give."""

    scores: Array  # (B, K) float32
    labels: Array  # (B, K) int64
    boxes: Array  # (B, K, 4) float32: x1, y1, x2, y2 as fractions of the unpadded image


def corners_to_xywh(corners: np.ndarray) -> np.ndarray:
    corners = corners.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def xywh_to_corners(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Instances):
    """The objects found on one picture, best first. `found[found.scores > 0.8]` selects some."""

    boxes: np.ndarray  # (n, 4) float32: x1, y1, x2, y2 in pixels of the picture
    scores: np.ndarray  # (n,) float32
    labels: np.ndarray  # (n,) int64: indices into `classes`
    classes: Classes
    # A call, so that the results for many files do not hold all their pixels.
    _picture: Callable[[], Image.Image] | None = field(default=None)

    @property
    def ids(self) -> np.ndarray:
        """(n,) the class ids of the dataset that the model was trained on."""
        return np.asarray(self.classes.ids, np.int64)[self.labels]

    @property
    def names(self) -> list[str]:
        return [self.classes.names[label] for label in self.labels]

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        return f"Detections({counts or 'none'})"

    def draw(self, image: Image.Image | None = None) -> Image.Image:
        """A copy of the picture, or of `image`, with the boxes, names and scores on it."""
        if image is None:
            if self._picture is None:
                raise ValueError("These detections have no picture: pass the image to draw on.")
            image = self._picture()
        else:
            image = ImageOps.exif_transpose(image)  # as the predictor saw it
        captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        return draw_boxes(image, self.boxes, self.labels, captions)

    def to_list(self) -> list[dict[str, Any]]:
        """Plain values for JSON: `category_id`, `name`, `score`, and `bbox` as x, y, width, height."""
        columns = self.ids.tolist(), self.names, self.scores.tolist(), corners_to_xywh(self.boxes).tolist()
        return [
            dict(zip(("category_id", "name", "score", "bbox"), row, strict=True))
            for row in zip(*columns, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class DetectionTable(Instances):
    """D detections on the images of a split, in flat arrays and in any order."""

    images: np.ndarray  # (D,) int: indices into the split
    labels: np.ndarray  # (D,) int: indices into the split's classes
    scores: np.ndarray  # (D,) float64
    boxes: np.ndarray  # (D, 4) float64: x, y, width, height in pixels

    @classmethod
    def empty(cls) -> Self:
        none = np.zeros(0, np.int64)
        return cls(images=none, labels=none, scores=np.zeros(0), boxes=np.zeros((0, 4)))

    @classmethod
    def of(cls, image: int, found: Detections) -> Self:
        return cls(
            images=np.full(len(found), image),
            labels=found.labels,
            scores=found.scores.astype(np.float64),
            boxes=corners_to_xywh(found.boxes),
        )

    def relabelled(self, labels: Sequence[int]) -> Self:
        """With label `i` changed to `labels[i]`, and dropped where that is -1."""
        changed = np.asarray(labels, np.int64)[self.labels]
        return replace(self, labels=changed)[changed >= 0]
