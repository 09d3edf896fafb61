"""All that the rest of the code knows of a task.

Every table of objects has a column of boxes. A `ShapeTask` adds one more, under its name in the table's `by_task`:
`LabelledShapes` in `Annotations` and `Sample`, a tensor in `Targets`, and `FoundShapes` in `Detections`.

Labels are read and results are scored without torch, so a task imports what needs that only when it is called.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from PIL import Image
    from torch import Tensor, nn

    from detr.config import LossConfig, ModelConfig
    from detr.structures.batch import Targets
    from detr.structures.detections import Decoded, DetectionTable
    from detr.structures.matched import Matched
    from detr.structures.predictions import Outputs
    from detr.structures.split import Annotations, Split


class Similarity(NamedTuple):
    """Of the detections and the objects on one image. Only pairs whose extents overlap are measured."""

    found: np.ndarray  # (n, 4) the extents, as x, y, width, height
    labelled: np.ndarray  # (m, 4)
    between: Callable[[np.ndarray, np.ndarray], np.ndarray]  # for some rows of each: a matrix, from 0 to 1


class Window(NamedTuple):
    """The part of a picture that a model has looked at. Sizes are height and width."""

    origin: tuple[int, int]  # its left and top
    size: tuple[int, int]
    input_size: tuple[int, int]  # as it was resized, without padding
    picture_size: tuple[int, int]


class RawSteps(NamedTuple):
    """Prediction in ONNX Script, for `detr export --raw`. `deploy/raw/steps.py` describes the rows."""

    output: tuple[int, list[Any]]  # the element type and the axes
    on_window: Any  # (rows, the task's `outputs`, the input's sizes, window, `constants`) → the output
    constants: Sequence[np.ndarray]
    pieces: tuple[int, list[Any]]  # the type and axes of what the loop over tiles gathers
    none: Any  # no pieces: an array, or (picture) → one
    appended: Any  # (pieces, a window's output, window, picture) → pieces
    joined: Any  # (pieces, the number of each one's object, merged rows) → the output


class Task(ABC):
    name: ClassVar[str]  # its key in `by_task`, in `model.*`, in an evaluation's figures and in an export
    cap: ClassVar[int] = 100  # COCO counts so many detections of a class on an image
    # An object without the task's shape is no miss. It excuses any number of detections, as a crowd does, or one.
    unlabelled_as_crowd: ClassVar[bool] = True

    @abstractmethod
    def losses(self, matched: Matched, targets: Sequence[Targets], config: LossConfig) -> dict[str, Tensor]:
        """For each term, one weighted value for each layer. `giou` is logged, plotted and saved as `loss_giou`."""

    def costs(self, sets: Sequence[Outputs], targets: Sequence[Targets], config: LossConfig) -> list[Tensor]:
        """For each set, (objects, layers, queries): every object against the queries of its own image.

        A task that has no say in matching gives none.
        """
        return []

    @abstractmethod
    def similarity(self, found: DetectionTable, objects: Annotations, size: Sequence[int]) -> Similarity:
        """What AP puts its thresholds on. Against a crowd, it is the share of the detection that lies inside."""


@dataclass(frozen=True, kw_only=True)
class ShapeTask(Task):
    singular: ClassVar[str]  # as in "mask AP", `mask_AP` and the module `mask_head`
    label: ClassVar[str]  # what an object needs to teach it, as in "has no outline"
    how_to_label: ClassVar[str]
    result_key: ClassVar[str]  # in COCO's results format
    # What its head adds to a model's scores, labels and boxes, with their axes.
    outputs: ClassVar[Mapping[str, Sequence[str]]]
    gives_corners: ClassVar[bool] = False  # see `Instances.corners`. Its raw output is then those.
    decides: ClassVar[bool] = True  # whether its AP has a say in the best weights and NMS
    detail: ClassVar[float] = 1  # it wants objects so many times as large at the input as boxes do

    # A model or a results file has it. Otherwise a reader gives only such shapes as the usual files state.
    is_asked: bool = field(default=False, compare=False)

    def asked(self) -> Self:
        return replace(self, is_asked=True)

    def as_in(self, config: ModelConfig, classes: int = 0) -> Self:
        """With what prediction needs to know of that model. An export stores that as `to_json` gives it."""
        return self

    @abstractmethod
    def to_json(self) -> Any: ...

    @abstractmethod
    def from_json(self, value: Any) -> Self:
        """Raises ValueError if it is damaged."""

    @abstractmethod
    def stated_shapes(self) -> StatedShapes:
        """Empty, for a reader of label files to fill."""

    def is_stated(self, stated: Mapping[str, Any]) -> bool:
        """Whether the files mean to have such shapes. `stated` has every task's `StatedShapes`."""
        return bool(stated[self.name].rows)

    def labelled(
        self,
        stated: Mapping[str, Any],
        in_dataset: bool,
        rows: np.ndarray,
        boxes: np.ndarray,
        scales: np.ndarray | None,
        sizes: np.ndarray,
    ) -> tuple[LabelledShapes, dict[int, str]]:
        """As `StatedShapes.checked`, or made from another task's. `in_dataset` is `is_stated` of any split."""
        return stated[self.name].checked(rows, boxes, scales, sizes)

    def unified(self, splits: Sequence[Split]) -> list[Split]:
        """With shapes that mean the same in all of them."""
        return list(splits)

    def model_keys(self, train: Split) -> dict[str, Any]:
        """The `model.*` keys that follow from the labels."""
        return {}

    def augmentation(self, train: Split) -> tuple[dict[str, Any], str]:
        """The `data.*` keys that suit the labels, unless the user has set them; and the reason."""
        return {}, ""

    @abstractmethod
    def head(self, config: ModelConfig, finest_channels: int) -> nn.Module:
        """It maps the decoder's `Outputs`, the memory, the backbone's finest map, the `Grid` and the `Batch` to
        `HeadOutputs`; or in training to what `losses` reads."""

    @abstractmethod
    def made_up_targets(self, boxes: Tensor) -> Tensor:
        """For measuring a step."""

    @abstractmethod
    def found(self, own: Decoded[np.ndarray], boxes: np.ndarray, window: Window) -> PendingShapes:
        """From one image's detections, and its (K, 4) corners in the window's pixels."""

    @abstractmethod
    def from_results(self, values: Sequence[Any], sizes: np.ndarray) -> FoundShapes:
        """From `result_key` in each row, and the sizes of their images. Raises `UnusableShape`."""

    @abstractmethod
    def restored(self, stored: np.ndarray, sizes: np.ndarray) -> FoundShapes:
        """The inverse of `FoundShapes.stored`."""

    def headings(self) -> list[str]:
        """Of a spreadsheet's columns, for the numbers in `result_key`."""
        return []

    def errors(self, found: DetectionTable, objects: Annotations) -> tuple[str, np.ndarray]:
        """A unit, and how far detections are from the objects in the same rows. NaN is left out."""
        return "", np.zeros(0)

    @abstractmethod
    def gaps(self, one: Mapping[str, np.ndarray], other: Mapping[str, np.ndarray]) -> np.ndarray:
        """(B, K) how far two models' `outputs` are apart, on the scale of a score."""

    @abstractmethod
    def raw_steps(self) -> RawSteps: ...


class UnusableShape(Exception):
    def __init__(self, row: int, expected: str) -> None:
        self.row, self.expected = row, expected


def numbers_in(value: Any, finite: bool = True) -> np.ndarray | None:
    """Of a list in a user's file, flat. None if it holds anything else."""
    try:
        numbers = np.array(value, float)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers.ravel() if numbers.ndim and (not finite or np.isfinite(numbers).all()) else None


class HeadOutputs(Protocol):
    def decoded(self, queries: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """The task's `outputs` for the (B, K) queries and labels of the best detections."""


class Column(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any) -> Self: ...

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self: ...


class StatedShapes(Protocol):
    """What a split's label files state, by the number of each box, and in its units."""

    def add(self, row: int, shape: Any) -> None: ...

    def only(self, kept: np.ndarray) -> Self:
        """Of the boxes that a bool mask selects."""

    def checked(
        self, rows: np.ndarray, boxes: np.ndarray, scales: np.ndarray | None, sizes: np.ndarray
    ) -> tuple[LabelledShapes, dict[int, str]]:
        """Those of `rows` in pixels, and by place what is wrong with the ones that are left blank.

        For each there is its repaired box; the factors that make pixels of its y and x; and its image's size.
        """


class LabelledShapes(Column, Protocol):
    """In pixels. `boxes` are always those of the same objects, as corners."""

    @property
    def present(self) -> np.ndarray:
        """(n,) bool. The others have only a box."""

    def blank(self, count: int) -> Self: ...

    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        """Each point (x, y) goes to (x, y) × scale + shift. A negative scale mirrors."""

    def turned(self, rotation: np.ndarray) -> Self:
        """Each point is multiplied by this matrix."""

    def clipped(self, size: tuple[int, int]) -> Self:
        """To a picture of this height and width, which may later become a part of a larger one."""

    def warped(self, boxes: np.ndarray, new_boxes: np.ndarray, sources: np.ndarray) -> Self:
        """By any transform. `sources` is (2, height, width): the row and column from which each pixel came."""

    def has_followed(self, boxes: np.ndarray, before: Self, boxes_before: np.ndarray) -> bool:
        """False where a transform has plainly moved the boxes alone."""

    def targets(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """What the loss is given, for a sample of this height and width."""

    def drawn(self, image: Image.Image, boxes: np.ndarray, labels: np.ndarray) -> Image.Image: ...


class PendingShapes(Column, Protocol):
    """In the picture's pixels. Most are dropped by thresholds and NMS, so costly work waits for `computed`."""

    def merged(self, pieces: Sequence[np.ndarray]) -> Self:
        """One for each object, given the rows that show it on different tiles."""

    def computed(self) -> FoundShapes: ...


class FoundShapes(Column, Protocol):
    def as_array(self, size: tuple[int, int]) -> np.ndarray:
        """As `Detections` gives them, on a picture of this height and width."""

    def to_json(self) -> dict[str, list[Any]]:
        """By key, a value for each row."""

    def drawn(self, image: Image.Image, labels: np.ndarray) -> Image.Image: ...

    def as_labels(self, editable: bool = False) -> LabelledShapes:
        """Exactly; or simple enough for a person to correct."""

    def boxes_and_areas(self) -> tuple[np.ndarray, np.ndarray]:
        """For results that state no boxes: x, y, width, height, and what decides between small and large."""

    def similarity_to(self, others: Self) -> np.ndarray: ...

    def stored(self) -> np.ndarray:
        """For a checkpoint."""
