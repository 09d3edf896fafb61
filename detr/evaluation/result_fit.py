"""Telling a results file that is about something else from that of a bad detector.

A low score proves nothing. A file is refused only if its boxes cannot be meant as they stand, or if another reading
fits the labels far better than both this one and chance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detr.errors import InputError, some_of
from detr.evaluation.matching import IOUS, overlaps
from detr.evaluation.neighbours import best_of_each
from detr.structures.detections import DetectionTable
from detr.structures.split import Split

_SAMPLED, _VOTES = 2000, 500_000  # detections; and pairs of a detection and a box
_FEWEST = 8  # boxes that can show a pattern
_NEARLY_ALL = 0.8
_IN_PIXELS = "Give each bbox in the pixels of the original image, and not of the model's input."


def covered_boxes(split: Split, table: DetectionTable) -> tuple[np.ndarray, np.ndarray]:
    """For each labelled box on which confident detections of any class lie: the row of the best, and the box."""
    best = _confident(split, table)
    rows, boxes, _ = overlaps(split, table[best], least=IOUS[0])
    rows, boxes = best[rows[~split.crowd[boxes]]], boxes[~split.crowd[boxes]]
    chosen = best_of_each(boxes, table.scores[rows])
    return rows[chosen], boxes[chosen]


def fits_its_images(split: Split, table: DetectionTable) -> bool:
    """Whether the boxes lie on the labels more often than by chance, which is on those of other images."""
    table = table[_confident(split, table)]
    shifts = range(1, min(len(split), 4))
    others = [_hits(split, replace(table, images=(table.images + shift) % len(split))) for shift in shifts]
    chance = np.mean(others or 0)
    return bool(_hits(split, table) - chance >= min(3 * np.sqrt(chance + 1), (len(table) - chance) / 2))


def refuse_other_scales(path: Path, split: Split, table: DetectionTable) -> None:
    sizes = split.sizes[table.images, ::-1]
    outside = ((table.boxes[:, :2] >= sizes) & (sizes > 0)).any(1)
    if outside.mean() > 0.5:
        raise InputError(f"{path}: {outside.mean():.0%} of its boxes lie outside their images. {_IN_PIXELS}")
    table = table[_confident(split, table)]
    needed = max(2 * _hits(split, table), len(table) / 4, _FEWEST)
    for scaled in _rescalings(split, table) if needed <= len(table) else ():
        rows, boxes = covered_boxes(split, scaled)
        if len(rows) < needed:
            continue
        # Boxes that are merely misplaced, or merely too large, may fit better too. Here both must come right.
        true = split.boxes[boxes]
        before, after = (
            np.median(np.abs(each.boxes[rows] - true).reshape(-1, 2, 2).sum(2), axis=0)
            for each in (table, scaled)
        )
        if (after < before / 2).all() and fits_its_images(split, scaled):
            width, height = np.median(table.boxes[rows, 2:] / true[:, 2:], axis=0)
            raise InputError(
                f"{path} is on another scale: its boxes fit the labels, but are {width:.2g} times as wide and "
                f"{height:.2g} times as high. {_IN_PIXELS}"
            )


def refuse_other_classes(
    path: Path, split: Split, table: DetectionTable, written: Sequence[Any], named: bool
) -> None:
    """`table` has the label -1 for a class that the dataset lacks, and `written` each row's class as in the file."""
    rows, boxes = covered_boxes(split, table)
    given, true = table.labels[rows], split.labels[boxes]
    # A model may well call an object by a name of its own, if it lacks the dataset's.
    known = np.isin(true, table.labels) | (not named)
    foreign = known & (given < 0)
    # Ids that stand for other classes: nearly all that each covers is of one class, and not of its own.
    meant = {
        label: int(counts.argmax())
        for label in np.unique(given[given >= 0]).tolist()
        if (counts := np.bincount(true[given == label])).max() >= _NEARLY_ALL * counts.sum()
        and counts.argmax() != label
    }
    # A poor detector may give all objects the same class, but hardly one that never occurs.
    is_renumbered = not named and (
        len(set(meant.values())) > 1 or not split.class_counts()[list(meant)].any()
    )
    wrong = foreign | (np.isin(given, list(meant)) & (given != true) & is_renumbered)
    share = 0.5 if is_renumbered and meant else _NEARLY_ALL
    if wrong.sum() >= max(_FEWEST, share * known.sum()) and fits_its_images(split, table):
        classes = split.classes
        examples = dict.fromkeys(
            f"{written[row]} for {classes.ids[label]} {classes.names[label]}"
            for row, label in zip(rows[wrong], true[wrong], strict=True)
        )
        raise InputError(
            f"{path} has other classes than the dataset: its boxes lie on the labelled objects, but it has "
            f"{some_of(list(examples))}. Use the dataset's category ids, or give each detection its class's \"name\"."
        )


def _confident(split: Split, table: DetectionTable) -> np.ndarray:
    """The rows of the best detections: as many as their images have boxes."""
    labelled = split.box_counts()[np.unique(table.images)].sum()
    return np.argsort(-table.scores, kind="stable")[: min(labelled, _SAMPLED)]


def _hits(split: Split, table: DetectionTable) -> int:
    rows, boxes, _ = overlaps(split, table, least=IOUS[0])
    return len(np.unique(rows[~split.crowd[boxes]]))


def _rescalings(split: Split, table: DetectionTable) -> Iterator[DetectionTable]:
    """For each way in which a model's input is made from an image, the table at the scale that most pairs vote for."""
    counts = np.diff(split.offsets)[table.images]
    counts[counts.cumsum() > _VOTES] = 0
    rows = np.repeat(np.arange(len(table)), counts)
    boxes = np.arange(len(rows)) + (split.offsets[table.images] - counts.cumsum() + counts)[rows]

    sizes = split.sizes[table.images, ::-1].clip(1)
    long, short, none = sizes.max(1, keepdims=True), sizes.min(1, keepdims=True), np.zeros_like(sizes)
    # One factor for all; stretched; by the long side; by the short side; and centred on a square.
    for unit, margin in (
        (none + 1, none),
        (sizes, none),
        (long, none),
        (short, none),
        (long, (long - sizes) / 2),
    ):
        found, true, shift = table.boxes[rows], split.boxes[boxes], np.hstack([margin, none])
        with np.errstate(all="ignore"):
            by_centre = np.log(_centres(true + shift[rows]) / _centres(found) / unit[rows])
            by_size = np.log(true[:, 2:] / found[:, 2:] / unit[rows])
            votes = by_centre[(np.abs(by_centre - by_size) < 0.2).all(1)]
        for step in (0.03, 0.003) if len(votes) else ():  # the finer is for small objects
            cells = np.rint(votes / step) @ (1, 1j)
            distinct, times = np.unique(cells, return_counts=True)
            factor = np.exp(np.median(votes[np.abs(cells - distinct[times.argmax()]) < 1.5], axis=0))
            yield replace(table, boxes=table.boxes * np.tile(factor * unit, 2) - shift)


def _centres(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, :2] + boxes[:, 2:] / 2
