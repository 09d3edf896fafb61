"""COCO's greedy matching of detections to boxes, for all images and classes at once."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from pycocotools import mask as coco
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detr.evaluation.neighbours import Pairs, joined, overlapping
from detr.structures.detections import DetectionTable, object_array
from detr.structures.outlines import outline_of, rle_of
from detr.structures.rle import Rle
from detr.structures.split import Split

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


def match(split: Split, table: DetectionTable, *, by_masks: bool = False) -> Matches:
    """Match every detection, at each IoU and object size."""
    if by_masks:  # an object without an outline is neither a hit nor a miss
        split = replace(split, annotations=replace(split.annotations, crowd=~split.outlined()))
    table = table[np.lexsort((_id_order(split)[table.images], -table.scores, table.labels))]
    ranks = places_in_groups(table.labels * len(split) + table.images)

    wanted = _within_sizes(split.areas) & ~split.crowd
    areas = table.boxes[:, 2] * table.boxes[:, 3] if table.areas is None else table.areas
    unmatched = np.where(_within_sizes(areas), FALSE, IGNORED).astype(np.int8)
    if split.unlabelled is not None:  # such a detection may be of an object that nobody looked for
        unmatched[:, split.unlabelled[table.images, table.labels]] = IGNORED
    outcomes = np.repeat(unmatched[:, None], len(IOUS), axis=1)
    found = np.full(len(table), -1)

    detections, boxes, ious = overlaps(split, table, least=IOUS[0], by_masks=by_masks)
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


def overlaps(split: Split, table: DetectionTable, least: float, by_masks: bool = False) -> Pairs:
    """The detection, the box and the IoU of each pair, of any classes, that overlaps by `least` or more.

    Against a crowd, the overlap is the share of the detection that lies inside it.
    """
    order = np.argsort(table.images, kind="stable")
    edges = np.searchsorted(table.images[order], np.arange(len(split) + 1))
    parts = []
    for image in np.flatnonzero((np.diff(edges) > 0) & (np.diff(split.offsets) > 0)).tolist():
        detections, rows = order[edges[image] : edges[image + 1]], split.rows(image)
        if by_masks:
            shapes = tuple(map(object_array, _masks(split, image, table, detections)))
        else:
            shapes = table.boxes[detections], split.boxes[rows]
        row, column, ious = _on_one_image(shapes[0], shapes[1], split.crowd[rows], least)
        parts.append((detections[row], rows.start + column, ious))
    return joined(parts)


def _on_one_image(found: np.ndarray, labelled: np.ndarray, crowd: np.ndarray, least: float) -> Pairs:
    """Both sides are (n, 4) boxes, or (n,) masks."""
    are_masks = found.ndim == 1

    def measure(rows: np.ndarray, near: np.ndarray) -> np.ndarray:
        sides = found[rows], labelled[near]
        return coco.iou(*(map(list, sides) if are_masks else sides), crowd[near].astype(np.uint8))

    extents, labelled_extents = (coco.toBbox(list(side)) if are_masks else side for side in (found, labelled))
    return overlapping(extents, labelled_extents, least, measure)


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
