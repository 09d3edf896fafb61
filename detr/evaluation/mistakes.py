"""Single mistakes that are worth a look: those of each class, and those that may be the labels' own."""

from dataclasses import dataclass

import numpy as np

from detr.evaluation.confusion import Confusion
from detr.evaluation.matching import IOUS, overlaps
from detr.evaluation.suspects import KINDS, Suspects
from detr.structures.split import Split

_NEAR = 0.1  # IoU


@dataclass(frozen=True, eq=False)
class Mistake:
    image: int
    box: np.ndarray | None  # x, y, width, height
    caption: str
    other: np.ndarray | None  # the label that is nearest to a detection, or the detection nearest to a label
    neighbours: np.ndarray | None = None  # the image's labels, if it is to be shown among them


def of_suspects(suspects: Suspects, split: Split) -> list[Mistake]:
    """With the model's suggestion as `box`, and any label as `other`."""
    mistakes = []
    for row, kind in enumerate(np.take(KINDS, suspects.kinds)):
        name, suggested = (
            split.classes.names[each[row]] for each in (suspects.labels, suspects.suggested_labels)
        )
        what = {"class": f"{name}, or {suggested}?", "box": f"badly placed {name}?"}.get(
            kind, f"{kind} {name}?"
        )
        place = "x {:.0f}, y {:.0f}, {:.0f}×{:.0f}".format(*suspects.boxes[row])
        box, label = suspects.suggested_boxes[row], suspects.boxes[row]
        mistakes.append(
            Mistake(
                int(suspects.images[row]),
                box if kind in ("missing", "box") else None,
                f"{what} {suspects.confidence[row]:.2f}\n{place}",
                None if kind == "missing" else label,
                split.boxes[split.rows(suspects.images[row])],
            )
        )
    return mistakes


class Mistakes:
    def __init__(self, confusion: Confusion) -> None:
        self._confusion, self._split, self._shown = confusion, confusion.split, confusion.shown
        self._box_images = self._split.box_images()
        detections, boxes, ious = overlaps(self._split, self._shown, least=_NEAR)
        rising = np.argsort(ious, kind="stable")
        rising = rising[~self._split.crowd[boxes[rising]]]
        pairs = list(
            zip(detections[rising].tolist(), boxes[rising].tolist(), ious[rising].tolist(), strict=True)
        )
        # Each keeps its last pair, which has the highest IoU. A hit belongs to its own box.
        self._nearest_box = {row: (box, iou) for row, box, iou in pairs}
        self._nearest_detection = {box: (row, iou) for row, box, iou in pairs if not confusion.right[row]}
        false = np.flatnonzero(~confusion.right)
        self._false = false[np.argsort(-self._shown.scores[false], kind="stable")]

    def missed(self, label: int, most: int) -> list[Mistake]:
        """Spread from the largest box to the smallest."""
        boxes = np.flatnonzero(self._confusion.missed & (self._split.labels == label))
        boxes = boxes[np.argsort(-self._split.areas[boxes], kind="stable")]
        chosen = np.linspace(0, len(boxes) - 1, min(most, len(boxes))).round().astype(int)
        return list(map(self._missed, boxes[chosen].tolist()))

    def false(self, label: int, most: int) -> list[Mistake]:
        """The most confident."""
        return list(
            map(self._false_detection, self._false[self._shown.labels[self._false] == label][:most].tolist())
        )

    def _missed(self, box: int) -> Mistake:
        row, iou = self._nearest_detection.get(box, (None, 0))
        caption = "missed"
        if row is not None and self._shown.labels[row] == self._split.labels[box]:
            caption = f"found at IoU {iou:.2f}"
        elif row is not None and iou >= IOUS[0]:
            caption = f"taken for {self._split.classes.names[self._shown.labels[row]]}"
        other = None if caption == "missed" else self._shown.boxes[row]
        return Mistake(int(self._box_images[box]), self._split.boxes[box], caption, other)

    def _false_detection(self, row: int) -> Mistake:
        names, label = self._split.classes.names, self._shown.labels[row]
        box, iou = self._nearest_box.get(row, (None, 0))
        if box is None:
            why = "no label"
        elif self._split.labels[box] != label:
            why = f"{'labelled' if iou >= IOUS[0] else 'near'} {names[self._split.labels[box]]}"
        else:
            why = "duplicate" if iou >= IOUS[0] else f"IoU {iou:.2f}"
        caption = f"{names[label]} {self._shown.scores[row]:.2f}: {why}"
        other = None if box is None else self._split.boxes[box]
        return Mistake(int(self._shown.images[row]), self._shown.boxes[row], caption, other)
