"""COCO's greedy matching of detections to boxes, for all images and classes at once."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from pycocotools.mask import iou as iou_of

from detr.structures.detections import DetectionTable
from detr.structures.outlines import outline_of, rle_of
from detr.structures.rle import Rle
from detr.structures.split import Split

IOUS = np.linspace(0.5, 0.95, 10)
SIZES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # areas, both ends included
ANY_SIZE, SMALL, MEDIUM, LARGE = range(4)
FALSE, HIT, IGNORED = range(3)


@dataclass(frozen=True, eq=False)
class Matches:
    """What became of each of the D detections that count."""

    split: Split
    table: DetectionTable  # by class, then best first, with ties in pycocotools' order
    ranks: np.ndarray  # (D,) the place among the detections of its class on its image
    outcomes: np.ndarray  # (sizes, IoUs, D) int8: FALSE, HIT or IGNORED
    found: np.ndarray  # (D,) the box that it hit at IoU 0.5, or -1
    wanted: np.ndarray  # (sizes, M) bool: the boxes that should be found

    def class_rows(self) -> list[slice]:
        """For each class, its detections."""
        edges = np.searchsorted(self.table.labels, np.arange(len(self.split.classes) + 1))
        return [slice(start, end) for start, end in pairwise(edges)]

    def box_counts(self, size: int = ANY_SIZE) -> np.ndarray:
        """(classes,) how many boxes should be found."""
        return np.bincount(self.split.labels[self.wanted[size]], minlength=len(self.split.classes))


def match(split: Split, table: DetectionTable, max_detections: int, by_masks: bool = False) -> Matches:
    """Match the best `max_detections` of each class on each image, at each IoU and object size."""
    if by_masks:  # an object without an outline is neither a hit nor a miss
        split = replace(split, annotations=replace(split.annotations, crowd=~split.outlined()))
    table = table[np.lexsort((_id_order(split)[table.images], -table.scores, table.labels))]
    ranks = places_in_groups(table.labels * len(split) + table.images)
    if (ranks >= max_detections).any():
        table, ranks = table[ranks < max_detections], ranks[ranks < max_detections]

    wanted = _within_sizes(split.areas) & ~split.crowd
    areas = table.boxes[:, 2] * table.boxes[:, 3] if table.areas is None else table.areas
    unmatched = np.where(_within_sizes(areas), FALSE, IGNORED).astype(np.int8)
    if split.unlabelled is not None:  # such a detection may be of an object that nobody looked for
        unmatched[:, split.unlabelled[table.images, table.labels]] = IGNORED
    outcomes = np.repeat(unmatched[:, None], len(IOUS), axis=1)
    found = np.full(len(table), -1)

    detections, boxes, ious = overlaps(split, table, least=IOUS[0], by_masks=by_masks)
    pairs = np.flatnonzero(table.labels[detections] == split.labels[boxes])
    pairs = pairs[np.lexsort((boxes[pairs], ious[pairs], detections[pairs], ranks[detections[pairs]]))]
    free = np.ones((len(SIZES), len(IOUS), len(split.labels)), bool)

    # Detections of one rank differ in image or class, so they never compete and can choose together.
    for turn in np.split(pairs, np.flatnonzero(np.diff(ranks[detections[pairs]])) + 1) if len(pairs) else ():
        choosers, starts = np.unique(detections[turn], return_index=True)
        offered, count = boxes[turn], len(turn)
        # A wanted box beats any other; after that the later pair, which has the higher IoU, wins.
        appeal = np.arange(count, dtype=np.int32) + wanted[:, None, offered] * np.int32(count)
        available = free[:, :, offered] & (ious[turn] >= IOUS[:, None])
        best = np.maximum.reduceat(np.where(available, appeal, -1), starts, axis=2)
        size, iou, chooser = np.nonzero(best >= 0)
        detection, box = choosers[chooser], offered[best[size, iou, chooser] % count]
        hit = wanted[size, box]
        outcomes[size, iou, detection] = np.where(hit, HIT, IGNORED)
        free[size, iou, box] = split.crowd[box]  # a crowd takes any number of detections
        plain = hit & (size == ANY_SIZE) & (iou == 0)
        found[detection[plain]] = box[plain]
    return Matches(split, table, ranks, outcomes, found, wanted)


def overlaps(
    split: Split, table: DetectionTable, least: float, by_masks: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The detection, the box and the IoU of each pair, of any classes, that overlaps by `least` or more.

    Against a crowd, the overlap is the share of the detection that lies inside it.
    """
    order = np.argsort(table.images, kind="stable")
    edges = np.searchsorted(table.images[order], np.arange(len(split) + 1))
    crowd = split.crowd.astype(np.uint8)
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for image in np.flatnonzero((np.diff(edges) > 0) & (np.diff(split.offsets) > 0)).tolist():
        detections, rows = order[edges[image] : edges[image + 1]], split.rows(image)
        pair = (
            _masks(split, image, table, detections)
            if by_masks
            else (table.boxes[detections], split.boxes[rows])
        )
        ious = iou_of(*pair, crowd[rows])
        row, column = np.nonzero(ious >= least)
        parts.append((detections[row], rows.start + column, ious[row, column]))
    detections, boxes, ious = map(np.concatenate, zip(*parts, strict=True))
    return detections, boxes, ious


def _masks(
    split: Split, image: int, table: DetectionTable, detections: np.ndarray
) -> tuple[list[Rle], list[Rle]]:
    """Those of the detections and of the objects on one image. An object without an outline fills its box."""
    size, objects = split.sizes[image].tolist(), split.annotations[split.rows(image)]
    assert objects.outlines is not None
    outlines = (
        outline if len(outline) else outline_of([[x, y, x + w, y, x + w, y + h, x, y + h]])
        for outline, (x, y, w, h) in zip(objects.outlines.each(), objects.boxes, strict=True)
    )
    return table[detections].rles(split.sizes), [rle_of(each, size) for each in outlines]


def places_in_groups(groups: np.ndarray) -> np.ndarray:
    """For each item, how many earlier items are in the same group."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    places = np.empty(len(groups), np.int64)
    places[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return places


def _within_sizes(areas: np.ndarray) -> np.ndarray:
    return (areas >= SIZES[:, :1]) & (areas <= SIZES[:, 1:])


def _id_order(split: Split) -> np.ndarray:
    """(N,) each image's place when sorted by id, which is how pycocotools settles tied scores."""
    ids = [split.image_id(image) for image in range(len(split))]
    order = sorted(range(len(ids)), key=lambda image: (isinstance(ids[image], str), ids[image]))
    return np.argsort(order)
