"""The one in-memory form of labelled images, whatever format they came in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from detr.errors import InputError
from detr.media.images import read_reduced
from detr.media.levels import Contrast
from detr.structures.classes import Classes
from detr.structures.detections import Detections, corners_to_xywh
from detr.structures.identity import Identities
from detr.structures.instances import Instances

PictureSource = Callable[[int, Contrast], Image.Image]
"""From an image's id to its picture, for a split whose images are no files."""


class Strings:
    """A list of strings in two arrays, so that a forked worker reads it without copying it."""

    def __init__(self, strings: Iterable[str]) -> None:
        encoded = [string.encode("utf-8", "surrogatepass") for string in strings]
        self._offsets = np.cumsum([0, *map(len, encoded)])
        self._bytes = np.frombuffer(b"".join(encoded), np.uint8)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> str:
        start, end = self._offsets[index], self._offsets[index + 1]
        return self._bytes[start:end].tobytes().decode("utf-8", "surrogatepass")


@dataclass(frozen=True, eq=False)
class Annotations(Instances):
    """M labelled objects."""

    boxes: np.ndarray  # (M, 4) float64: x, y, width, height in pixels, as COCO scores them
    labels: np.ndarray  # (M,) int: indices into the split's classes; see `Sample.labels` for negative ones
    crowd: np.ndarray  # (M,) bool: not trained on, and neither a hit nor a miss when scoring
    areas: np.ndarray  # (M,) float64: what decides between small, medium and large
    scores: np.ndarray | None = None  # (M,) float, if a model found them

    @classmethod
    def of_boxes(cls, boxes: np.ndarray, labels: np.ndarray) -> Self:
        return cls(boxes=boxes, labels=labels, crowd=np.zeros(len(boxes), bool), areas=boxes[:, 2:].prod(1))

    @classmethod
    def of_detections(cls, found: Detections) -> Self:
        """For a person to correct."""
        found = found[(found.boxes[:, 2:] > found.boxes[:, :2]).all(1)]
        objects = cls.of_boxes(corners_to_xywh(found.boxes).round(2), found.labels)
        shapes = {task: own.as_labels(editable=True) for task, own in found.by_task.items()}
        return replace(objects, scores=found.scores, by_task=shapes)


@dataclass(frozen=True, eq=False)
class Split:
    """N images and their M boxes, in flat arrays. Image `i` owns the boxes in `rows(i)`."""

    name: str
    classes: Classes
    files: Strings  # (N,) paths
    ids: Strings  # (N,) the dataset's own image ids
    numeric_ids: np.ndarray  # (N,) bool: the id was a number, and is written back as one
    sizes: np.ndarray  # (N, 2) int: height and width of the picture on which the boxes were drawn
    upright: np.ndarray  # (N,) bool: that picture is the file after its EXIF rotation, not before
    offsets: np.ndarray  # (N + 1,) int
    annotations: Annotations
    contrast: Contrast = "stretch"  # how images of more than 8 bits become pictures
    # (N, classes) bool: objects of the class may be on the image without a box. None if every class was looked for.
    unlabelled: np.ndarray | None = None
    pictures: PictureSource | None = None
    identities: Identities | None = None  # only once they have been needed

    @classmethod
    def of_images(
        cls,
        name: str,
        classes: Classes,
        *,
        files: Sequence[str],
        sizes: Sequence[tuple[int, int]],
        objects: Sequence[Annotations],
    ) -> Self:
        """The images are upright, and numbered from 1."""
        return cls(
            name=name,
            classes=classes,
            files=Strings(files),
            ids=Strings(map(str, range(1, len(files) + 1))),
            numeric_ids=np.ones(len(files), bool),
            sizes=np.array(sizes),
            upright=np.ones(len(files), bool),
            offsets=np.cumsum([0, *map(len, objects)]),
            annotations=Annotations.join(objects),
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def boxes(self) -> np.ndarray:
        return self.annotations.boxes

    @property
    def labels(self) -> np.ndarray:
        return self.annotations.labels

    @property
    def crowd(self) -> np.ndarray:
        return self.annotations.crowd

    @property
    def areas(self) -> np.ndarray:
        return self.annotations.areas

    def labelled(self, task: str) -> np.ndarray:
        """(M,) bool: the objects that have that task's shape, crowds left out."""
        shapes = self.annotations.by_task.get(task)
        return ~self.crowd & (shapes is not None and shapes.present)

    def path(self, image: int) -> Path:
        return Path(self.files[image])

    def picture(self, image: int) -> Image.Image:
        """The RGB picture on which the image's boxes were drawn."""
        return self.reduced_picture(image, 1)[0]

    def reduced_picture(self, image: int, most: float) -> tuple[Image.Image, int]:
        """That picture, and the factor by which it is smaller: a JPEG is decoded up to `most` times smaller."""
        if self.pictures:
            return self.pictures(int(self.ids[image]), self.contrast), 1
        picture, factor = read_reduced(self.files[image], bool(self.upright[image]), most, self.contrast)
        height, width = self.sizes[image].tolist()
        if picture.size != (-(-width // factor), -(-height // factor)):
            raise InputError(
                f"{self.path(image)} is {picture.width * factor}x{picture.height * factor}, but its labels were "
                f"drawn on {width}x{height}. Restore the image, or correct the labels."
            )
        return picture, factor

    def image_id(self, image: int) -> int | str:
        return int(self.ids[image]) if self.numeric_ids[image] else self.ids[image]

    def rows(self, image: int) -> slice:
        return slice(int(self.offsets[image]), int(self.offsets[image + 1]))

    def box_images(self) -> np.ndarray:
        """(M,) the image of each box."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def box_counts(self) -> np.ndarray:
        """(N,) the boxes of each image, crowds left out."""
        return np.bincount(self.box_images()[~self.crowd], minlength=len(self))

    def class_counts(self) -> np.ndarray:
        """(classes,) the boxes of each label, crowds left out."""
        return np.bincount(self.labels[~self.crowd], minlength=len(self.classes))

    def select(self, images: Sequence[int] | np.ndarray) -> "Split":
        """The split of these images alone, in this order."""
        images = np.asarray(images, np.int64)
        counts = np.diff(self.offsets)[images]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[images] - offsets[:-1], counts)
        return replace(
            self,
            offsets=offsets,
            annotations=self.annotations[rows],
            files=Strings(self.files[image] for image in images),
            ids=Strings(self.ids[image] for image in images),
            numeric_ids=self.numeric_ids[images],
            sizes=self.sizes[images],
            upright=self.upright[images],
            unlabelled=None if self.unlabelled is None else self.unlabelled[images],
            identities=None if self.identities is None else self.identities[images],
        )

    def with_classes(self, classes: Classes) -> "Split":
        """Relabelled by name. The boxes of a class that `classes` lacks are dropped."""
        labels = np.asarray(self.classes.labels_in(classes), np.int64)[self.labels]
        kept = labels >= 0
        offsets = np.concatenate([[0], np.cumsum(kept)])[self.offsets]
        annotations = replace(self.annotations, labels=labels)[kept]
        unlabelled = self.unlabelled
        if unlabelled is not None and classes != self.classes:
            own = np.asarray(classes.labels_in(self.classes), np.int64)
            unlabelled = unlabelled[:, own] & (own >= 0)
        return replace(self, classes=classes, offsets=offsets, annotations=annotations, unlabelled=unlabelled)

    def with_shapes(self, task: str, shapes: Any) -> "Split":
        return replace(
            self, annotations=replace(self.annotations, by_task={**self.annotations.by_task, task: shapes})
        )

    def with_more(self, images: np.ndarray, annotations: Annotations) -> "Split":
        """With these objects, each on the image that `images` gives, after that image's own."""
        kinds = {**self.annotations.by_task, **annotations.by_task}
        parts = [
            replace(
                part, by_task={name: own.blank(len(part)) for name, own in kinds.items()} | dict(part.by_task)
            )
            for part in (self.annotations, annotations)
        ]
        owners = np.concatenate([self.box_images(), images])
        order = np.argsort(owners, kind="stable")
        return replace(
            self,
            offsets=np.searchsorted(owners[order], np.arange(len(self) + 1)),
            annotations=Annotations.join(parts)[order],
        )
