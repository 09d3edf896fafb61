"""Cutting a large picture into overlapping tiles, and joining what is found on them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pycocotools.mask import iou as box_iou
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detr.structures.detections import Detections, corners_to_xywh

_OVERLAP = 0.2  # the least share of a tile that its neighbour sees too
_EDGE = 0.015  # a box within this share of a tile's side from a seam may be cut by it
_SAME_OBJECT = 0.5  # IoU


def views(width: int, height: int, tile: int) -> np.ndarray:
    """(V, 4) corners: the whole picture, in which large objects are found, and then its tiles."""

    def spans(length: int) -> list[tuple[int, int]]:
        count = 1 + max(0, math.ceil((length - tile) / (tile * (1 - _OVERLAP))))
        starts = np.linspace(0, max(0, length - tile), count).round().astype(int)
        return [(start, min(start + tile, length)) for start in starts]

    tiles = [(left, top, right, bottom) for top, bottom in spans(height) for left, right in spans(width)]
    return np.array([(0, 0, width, height), *tiles] if len(tiles) > 1 else tiles)


def merge(windows: np.ndarray, parts: Sequence[Detections]) -> Detections:
    """One detection for each object, from those on each of the `views`, which are in their views' pixels."""
    if len(parts) == 1:
        return parts[0]
    view = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    found = Detections.join(parts)
    found = replace(found, boxes=found.boxes + windows[view][:, [0, 1, 0, 1]].astype(np.float32))
    interiors = _interiors(windows)
    cut = ~_inside(found.boxes, interiors[view])
    # Where another tile has a clear sight of a cut box, that tile knows better what is there.
    kept = np.ones(len(found), bool)
    for interior in interiors[1:]:
        kept &= ~(cut & _inside(found.boxes, interior))
    order = np.flatnonzero(kept)[np.argsort(-found.scores[kept], kind="stable")]
    found, view, cut = found[order], view[order], cut[order]

    objects = _objects(found, view, windows)
    best = np.sort(np.unique(objects, return_index=True)[1])
    merged = found[best]
    for row, number in enumerate(objects[best]):
        pieces = objects == number
        whole, boxes = found.boxes[pieces & ~cut], found.boxes[pieces]
        merged.boxes[row] = whole[0] if len(whole) else [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)]
    return merged


def _interiors(windows: np.ndarray) -> np.ndarray:
    """The windows, less a margin along each side that is a seam and not the picture's border."""
    margins = _EDGE * np.tile(windows[:, 2:] - windows[:, :2], 2)
    return windows + np.where(windows == windows[0], -np.inf, margins) * (1, 1, -1, -1)


def _inside(boxes: np.ndarray, region: np.ndarray) -> np.ndarray:
    return np.all((boxes[:, :2] >= region[..., :2]) & (boxes[:, 2:] <= region[..., 2:]), axis=1)


def _objects(found: Detections, view: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """(n,) a number for each detection, shared by those that show one object.

    Two do if they come from different views, and are each other's best match where those views overlap.
    """
    rows = [np.flatnonzero(view == number) for number in range(len(windows))]
    low = np.maximum(windows[:, None, :2], windows[:, :2])
    high = np.minimum(windows[:, None, 2:], windows[:, 2:])
    links: list[tuple[int, int]] = []
    for one, other in np.argwhere(np.triu((low < high).all(2), 1)):
        mine, theirs = rows[one], rows[other]
        if not len(mine) or not len(theirs):
            continue
        region = np.tile(low[one, other], 2), np.tile(high[one, other], 2)
        seen = [corners_to_xywh(found.boxes[which].clip(*region)) for which in (mine, theirs)]
        ious = box_iou(*seen, [0] * len(theirs)) * (found.labels[mine, None] == found.labels[theirs])
        choice = ious.argmax(1)
        mutual = (ious.argmax(0)[choice] == np.arange(len(mine))) & (ious.max(1) > _SAME_OBJECT)
        links += zip(mine[mutual], theirs[choice[mutual]], strict=True)
    ends = np.array(links, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(len(found), len(found)))
    return connected_components(graph, directed=False)[1]
