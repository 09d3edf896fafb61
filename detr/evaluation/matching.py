"""COCO's greedy matching of detections to boxes, for all images and classes at once."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detr.evaluation.neighbours import Pairs, joined, overlapping
from detr.structures.detections import DetectionTable
from detr.structures.split import Split
from detr.tasks import BOXES, Task

IOUS = np.linspace(0.5, 0.95, 10)
SIZES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # areas, both ends included
ANY_SIZE, SMALL, MEDIUM, LARGE = range(4)
FALSE, HIT, IGNORED = range(3)
_CHOOSERS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Matches:
    """What became of each of D detections."""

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

    def capped(self, most: int) -> Self:
        """Of the best `most` of each class on each image. Those chose first, so the others changed nothing."""
        kept = self.ranks < most
        if kept.all():
            return self
        return replace(
            self,
            table=self.table[kept],
            ranks=self.ranks[kept],
            outcomes=self.outcomes[..., kept],
            found=self.found[kept],
        )


def match(split: Split, table: DetectionTable, task: Task = BOXES) -> Matches:
    """Match every detection, at each IoU and object size."""
    counted = ~split.crowd if task is BOXES else split.labelled(task.name)
    if task.unlabelled_as_crowd:
        split = replace(split, annotations=replace(split.annotations, crowd=~counted))
    table = table[np.lexsort((_id_order(split)[table.images], -table.scores, table.labels))]
    ranks = places_in_groups(table.labels * len(split) + table.images)

    wanted = _within_sizes(split.areas) & counted
    areas = table.boxes[:, 2] * table.boxes[:, 3] if table.areas is None else table.areas
    unmatched = np.where(_within_sizes(areas), FALSE, IGNORED).astype(np.int8)
    if split.unlabelled is not None:  # such a detection may be of an object that nobody looked for
        unmatched[:, split.unlabelled[table.images, table.labels]] = IGNORED
    outcomes = np.repeat(unmatched[:, None], len(IOUS), axis=1)
    found = np.full(len(table), -1)

    detections, boxes, ious = overlaps(split, table, least=IOUS[0], task=task)
    pairs = np.flatnonzero(table.labels[detections] == split.labels[boxes])
    turns = _turns(detections[pairs], boxes[pairs], split.crowd)
    order = np.lexsort((boxes[pairs], ious[pairs], detections[pairs], turns))
    free = np.ones((len(SIZES), len(IOUS), len(split.labels)), bool)

    for turn in np.split(pairs[order], np.flatnonzero(np.diff(turns[order])) + 1) if len(pairs) else ():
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


def _turns(detections: np.ndarray, boxes: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """For each pair, when its detection chooses: after all earlier ones that it may compete with.

    Detections that no chain of shared boxes connects choose together, so a crowded image takes few turns.
    """
    choosers, chooser = np.unique(detections, return_inverse=True)
    contested, nodes = ~crowd[boxes], len(choosers) + len(crowd)
    links = chooser[contested], len(choosers) + boxes[contested]
    graph = coo_array((np.ones(contested.sum(), bool), links), shape=(nodes, nodes))
    places = places_in_groups(connected_components(graph, directed=False)[1][: len(choosers)])
    return (places * len(choosers) + places_in_groups(places) // _CHOOSERS_AT_ONCE)[chooser]


def overlaps(split: Split, table: DetectionTable, least: float, task: Task = BOXES) -> Pairs:
    """The detection, the box and the IoU of each pair, of any classes, that overlaps by `least` or more."""
    order = np.argsort(table.images, kind="stable")
    edges = np.searchsorted(table.images[order], np.arange(len(split) + 1))
    parts = []
    for image in np.flatnonzero((np.diff(edges) > 0) & (np.diff(split.offsets) > 0)).tolist():
        detections, rows = order[edges[image] : edges[image + 1]], split.rows(image)
        found, labelled, between = task.similarity(
            table[detections], split.annotations[rows], split.sizes[image].tolist()
        )
        row, column, ious = overlapping(found, labelled, least, between)
        parts.append((detections[row], rows.start + column, ious))
    return joined(parts)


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
