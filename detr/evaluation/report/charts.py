"""The geometry of the curves and the plots of counts, and the cells of the confusion matrix, for `charts.html`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detr.evaluation.confusion import Confusion
from detr.evaluation.curves import RECALLS

MATRIX_CLASSES = 100


class Curve(NamedTuple):
    style: str  # its CSS class
    iou_index: int  # among COCO's ten thresholds
    label: str


CURVES = (Curve("iou50", 0, "IoU 0.5"), Curve("iou75", 5, "IoU 0.75"), Curve("iou90", 8, "IoU 0.9"))


class CurveChart:
    """Precision against recall, in the coordinates of an SVG of `width` by `height`."""

    def __init__(self, precision: np.ndarray, width: int, height: int) -> None:
        """`precision` is (IoUs, recalls)."""
        self.precision, self.width, self.height = precision, width, height
        self.left, self.top, self.right, self.bottom = 40, 8, width - 12, height - 34
        self.ticks = np.linspace(0, 1, 6 if width > 300 else 3).tolist()

    def x(self, recall: float) -> float:
        return round(self.left + recall * (self.right - self.left), 1)

    def y(self, precision: float) -> float:
        return round(self.bottom - precision * (self.bottom - self.top), 1)

    def lines(self) -> Iterator[tuple[str, str]]:
        """Each curve's style and points. IoU 0.5 comes last, so that it is drawn on top."""
        for curve in reversed(CURVES):
            pairs = zip(RECALLS, self.precision[curve.iou_index], strict=True)
            yield curve.style, " ".join(f"{self.x(recall)},{self.y(value)}" for recall, value in pairs)


class CountChart:
    """Found against labelled, on equal axes, in an SVG of `width` by `height`."""

    width, height, left, top, right, bottom = 210, 200, 44, 10, 200, 166

    def __init__(self, found: np.ndarray, labelled: np.ndarray) -> None:
        self._pairs, self._images = np.unique(np.column_stack([labelled, found]), axis=0, return_counts=True)
        self.most = max(2, int(self._pairs.max() + 1) // 2 * 2)
        self.ticks = [0, self.most // 2, self.most]

    def x(self, labelled: float) -> float:
        return round(self.left + labelled / self.most * (self.right - self.left), 1)

    def y(self, found: float) -> float:
        return round(self.bottom - found / self.most * (self.bottom - self.top), 1)

    def dots(self) -> Iterator[tuple[int, int, float]]:
        """Labelled, found, and a radius that grows with the images that have this pair."""
        for (labelled, found), images in zip(self._pairs.tolist(), self._images.tolist(), strict=True):
            yield labelled, found, round(min(8, 2.2 * images**0.25), 1)


@dataclass(frozen=True)
class MatrixCell:
    count: int
    share: float  # of its row
    correct: bool
    meaning: str


@dataclass(frozen=True)
class ConfusionMatrix:
    names: list[str]
    rows: list[list[MatrixCell | None]]  # by label, then by detection; the last of each is for no class
    truncated: bool  # more classes occur than are shown


def confusion_matrix(confusion: Confusion) -> ConfusionMatrix:
    """The classes that occur; of very many, those with the most mistakes."""
    names, cells = confusion.split.classes.names, confusion.cells
    counts = {(truth, predicted): count for truth, predicted, count in cells.tolist()}
    # Label -1, for no class, indexes the extra last entry.
    totals, mistakes = np.zeros((2, len(names) + 1), int)
    np.add.at(totals, cells[:, 0], cells[:, 2])
    wrong = cells[cells[:, 0] != cells[:, 1]]
    np.add.at(mistakes, wrong[:, :2], wrong[:, 2:])
    present = np.setdiff1d(cells[:, :2], [-1])
    shown = sorted(present[np.argsort(-mistakes[present], kind="stable")[:MATRIX_CLASSES]].tolist())

    def cell(truth: int, predicted: int) -> MatrixCell | None:
        if not (count := counts.get((truth, predicted))):
            return None
        return MatrixCell(
            count=count,
            share=count / totals[truth],
            correct=truth == predicted,
            meaning=mistake_text(names, truth, predicted),
        )

    labels = [*shown, -1]
    return ConfusionMatrix(
        names=[names[label] for label in shown],
        rows=[[cell(truth, predicted) for predicted in labels] for truth in labels],
        truncated=len(present) > len(shown),
    )


def mistake_text(names: tuple[str, ...], truth: int, predicted: int) -> str:
    if truth < 0:
        return f"false {names[predicted]}"
    if predicted < 0:
        return f"{names[truth]} missed"
    return f"{names[truth]} found" if truth == predicted else f"{names[truth]} taken for {names[predicted]}"
