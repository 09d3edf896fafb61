"""What a detector found: on one picture, and on a whole split."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
from PIL import Image, ImageOps

from detr.errors import InputError
from detr.media.drawing import colour_of, draw_boxes
from detr.media.legend import draw_legend
from detr.media.styles import Style, blurred, check_style, draw_dots
from detr.structures.classes import Classes
from detr.structures.instances import Instances

if TYPE_CHECKING:
    import supervision

Array = TypeVar("Array")
_MOST_CAPTIONS = 30
BOX_OUTPUTS = ("scores", "labels", "boxes")


@dataclass(frozen=True)
class Decoded(Generic[Array]):
    """The K best detections on each image of a batch, best first: what a model, a backend and an export give."""

    scores: Array  # (B, K) float32
    labels: Array  # (B, K) int64
    boxes: Array  # (B, K, 4) float32: x1, y1, x2, y2 as fractions of the unpadded image
    further: Mapping[str, Array] = field(default_factory=dict)  # the `outputs` of the model's tasks

    @classmethod
    def of(cls, names: Sequence[str], arrays: Sequence[Array]) -> Self:
        """From an export's outputs, in their order."""
        return cls(arrays[0], arrays[1], arrays[2], dict(zip(names[3:], arrays[3:], strict=True)))

    def __iter__(self) -> Iterator[Array]:
        return iter((self.scores, self.labels, self.boxes, *self.further.values()))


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
    classes: Classes  # the model's, with their `names` and `ids`
    # A call, so that the results for many files do not hold all their pixels.
    _picture: Callable[[], Image.Image] | None = field(default=None)
    file: Path | None = None  # of the image or video, if it was read from one
    frame: int | None = None  # from 0, in a video or a file of several pages
    time: float | None = None  # seconds from a video's start
    size: tuple[int, int] = (0, 0)  # the picture's height and width
    tracks: np.ndarray | None = None  # (n,) int64: each object's number in its video, from `detr.track`

    @property
    def masks(self) -> np.ndarray | None:
        """(n, height, width) bool, or None if the model has no masks. They are drawn anew each time."""
        return self._shapes("masks")

    @property
    def rotated(self) -> np.ndarray | None:
        """(n, 5) cx, cy, the long side, the short side, and the degrees by which the long side is turned clockwise
        from level, from -90 up to 90. None if the model has no rotated boxes."""
        return self._shapes("rotated")

    @property
    def keypoints(self) -> np.ndarray | None:
        """(n, points, 3) x, y and a score, or None if the model has no keypoints. A class with fewer ends in zeros."""
        return self._shapes("keypoints")

    @property
    def keypoint_names(self) -> list[tuple[str, ...]] | None:
        """For each detection, those of its class."""
        poses = self.by_task.get("keypoints")
        return None if poses is None else [poses.skeletons[kind].names for kind in poses.kinds]

    def _shapes(self, task: str) -> np.ndarray | None:
        return self.by_task[task].as_array(self.size) if task in self.by_task else None

    @property
    def image(self) -> Image.Image:
        """A copy of the picture, in RGB and upright, as the model saw it."""
        if self._picture is None:
            raise ValueError("These detections have no picture: pass the image to draw on.")
        return self._picture()

    @property
    def ids(self) -> np.ndarray:
        """(n,) the class ids of the dataset that the model was trained on."""
        return np.asarray(self.classes.ids, np.int64)[self.labels]

    @property
    def names(self) -> list[str]:
        """The class of each detection."""
        return [self.classes.names[label] for label in self.labels]

    @property
    def origin(self) -> str:
        """The file, and any frame."""
        return f"{self.file}" if self.frame is None else f"{self.file}, frame {self.frame}"

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        return f"Detections({counts or 'none'})"

    def draw(
        self,
        image: Image.Image | None = None,
        *,
        captions: bool = True,
        legend: bool = True,
        style: Style = "boxes",
    ) -> Image.Image:
        """A copy of the picture, or of `image`, with the objects marked.

        captions: names and scores, or a track's number. A crowd gets none. False leaves out the legend too.
        legend: each class's colour and count.
        style: `boxes`, with any further shapes; `dots`; or `blur`, which hides the objects and adds nothing.
        """
        check_style(style)
        image = self.image if image is None else ImageOps.exif_transpose(image)  # as the predictor saw it
        if style == "blur":
            return blurred(image, self.boxes)
        if style == "dots":
            image = draw_dots(image, self.boxes, self.ids)
        else:
            for shapes in self.by_task.values():
                image = shapes.drawn(image, self.ids)
            texts = self._captions() if captions else [""] * len(self)
            image = draw_boxes(image, self.boxes, self.ids, texts, rotated=self.corners)
        if legend and captions:
            counts = Counter(zip(self.ids.tolist(), self.names, strict=True)).most_common()
            lines = [(colour_of(id), f"{name}: {count:,}") for (id, name), count in counts]
            draw_legend(image, lines, self.boxes if self.time is None else None)  # in a video it stays put
        return image

    def _captions(self) -> list[str]:
        if self.tracks is not None:
            return [f"#{track}" for track in self.tracks]
        pairs = zip(self.names, self.scores, strict=True)
        return [f"{name} {score:.2f}" if len(self) <= _MOST_CAPTIONS else "" for name, score in pairs]

    def to_supervision(self) -> "supervision.Detections":
        """For the annotators, zones and trackers of the `supervision` package. `class_id` holds the `labels`, and
        `data` any rotated boxes as `xyxyxyxy` and any `keypoints`."""
        try:
            import supervision
        except ImportError:
            raise InputError("to_supervision needs a package: pip install supervision") from None
        data = {
            "class_name": np.array(self.names, str),
            "xyxyxyxy": self.corners,
            "keypoints": self.keypoints,
        }
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            mask=self.masks,
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            tracker_id=None if self.tracks is None else self.tracks.copy(),
            data={key: column.copy() for key, column in data.items() if column is not None},
        )

    def to_list(self) -> list[dict[str, Any]]:
        """Plain values for JSON: `category_id`, `name`, `score`, `bbox` as x, y, width, height, and any
        `segmentation`, `rotated` with `corners`, or `keypoints`."""
        columns = {
            "category_id": self.ids.tolist(),
            "name": self.names,
            "score": self.scores.tolist(),
            "bbox": corners_to_xywh(self.boxes).tolist(),
        }
        if self.tracks is not None:
            columns["track"] = self.tracks.tolist()
        for shapes in self.by_task.values():
            columns |= shapes.to_json()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@dataclass(frozen=True, eq=False)
class DetectionTable(Instances):
    """D detections on the images of a split, in flat arrays and in any order."""

    images: np.ndarray  # (D,) int: indices into the split
    labels: np.ndarray  # (D,) int: indices into the split's classes
    scores: np.ndarray  # (D,) float64
    boxes: np.ndarray  # (D, 4) float64: x, y, width, height in pixels
    areas: np.ndarray | None = None  # (D,) float64, where they are not those of the boxes

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        return super().join([table for table in tables if table.by_task] or tables)  # see `empty`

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
            by_task=found.by_task,
        )

    def on_images(self, images: np.ndarray) -> Self:
        """For `split.select(images)`, where `images` ascend."""
        kept = self[np.isin(self.images, images)]
        return replace(kept, images=np.searchsorted(images, kept.images))

    def relabelled(self, labels: Sequence[int]) -> Self:
        """With label `i` changed to `labels[i]`, and dropped where that is -1."""
        changed = np.asarray(labels, np.int64)[self.labels]
        return replace(self, labels=changed)[changed >= 0]
