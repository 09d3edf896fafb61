"""For the largest cause of lost AP, the setting or the labelling that would help."""

import numpy as np

from detr.evaluation.causes import Cost
from detr.evaluation.confusion import Confusion
from detr.evaluation.matching import Matches
from detr.evaluation.metrics import COCO_CAP, Metrics, points
from detr.structures.settings import InferenceSettings
from detr.structures.tiling import InputScale

_WORTH_MENDING = 0.005
_FEWEST_PIXELS = 16  # of an object's side at the model's input
_LONGER = "Train for longer, with train.minutes or train.epochs"


def advise(
    causes: dict[str, Cost],
    matches: Matches,
    metrics: Metrics,
    confusion: Confusion,
    model: InferenceSettings | None,
) -> list[str]:
    cause, cost = max(causes.items(), key=lambda item: item[1].AP50)
    sentences = []
    if cost.AP50 >= _WORTH_MENDING:
        shortage = _shortage(matches, cost) if model and cause == "miss" else None
        remedy = shortage or _remedy(cause, metrics, confusion, model)
        sentences.append(f"The largest cause of lost AP50 is {cause.replace('_', ' ')}. {remedy}")
    by_iou = np.mean(list(metrics.curves.values()), axis=(0, 2))
    ap, ap50 = by_iou.mean(), by_iou[0]
    if ap50 - ap > max(1 - ap50, _WORTH_MENDING):
        sentences.append(
            f"AP is {points(ap50 - ap)} below AP50, since the boxes of objects that are found are not tight. "
            "A larger data.image_size or a longer run helps, as far as the labels themselves are tight."
        )
    return sentences


def _shortage(matches: Matches, misses: Cost) -> str | None:
    """The remedy if most misses are of boxes beyond the number of detections that the model gives."""
    boxes, given = matches.split.box_counts(), np.bincount(matches.table.images, minlength=1).max()
    if boxes.max() <= COCO_CAP or 2 * (boxes - given).clip(0).sum() < misses.count:
        return None
    return (
        f"An image has up to {boxes.max():,} objects, and the model gave at most {given:,} detections on one. "
        "Train it on such images, which raises model.queries and model.detections; or try --tile."
    )


def _remedy(cause: str, metrics: Metrics, confusion: Confusion, model: InferenceSettings | None) -> str:
    names, cells = confusion.split.classes.names, confusion.cells
    if cause == "duplicate":
        iou = 0.5 if not model or model.nms is None or model.nms > 0.5 else round(model.nms / 2, 2)
        return (
            f"Try --nms {iou:g} in eval and predict. With train.nms=auto, training chooses it and saves it."
        )
    if cause == "background":
        return (
            "Look at the likely labelling errors in the report (--output DIR), and label what is missing. "
            "If they are no objects, add images like them without boxes, and leave data.keep_empty=true."
        )
    if cause == "wrong_class":
        confused = cells[(cells[:, :2] >= 0).all(1) & (cells[:, 0] != cells[:, 1])]
        pair = (
            " and ".join(names[label] for label in confused[0, :2])
            if len(confused)
            else "the weakest classes"
        )
        return f"Check the labels of {pair}, and add examples of them. {_LONGER}."
    if (side := _side_of_missed_objects(confusion, model)) < _FEWEST_PIXELS:
        setting = (
            "a larger data.tile_scale"
            if model and model.tiling
            else "data.tile=auto or a larger data.image_size"
        )
        where = " at the model's input" if model else ""
        return f"The missed objects are typically {side:.0f} pixels across{where}. Train with {setting}."
    weakest = min(metrics.curves, key=lambda name: metrics.curves[name][0].mean())
    return f"{_LONGER}, and add examples of {weakest}, the weakest class."


def _side_of_missed_objects(confusion: Confusion, model: InferenceSettings | None) -> float:
    """The median; infinite if none is missed."""
    split, missed = confusion.split, confusion.missed
    sides = np.sqrt(split.boxes[missed, 2:].prod(1))
    if model:
        scale = InputScale(model.preprocessing.resize, model.tiling.side if model.tiling else None)
        sizes = split.sizes[split.box_images()[missed]].tolist()
        sides *= [np.sqrt(np.prod(scale(*size)) / np.prod(size)) for size in sizes]
    return float(np.median(sides)) if len(sides) else np.inf
