"""Joining what is found on the overlapping tiles of a picture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pycocotools.mask import iou as box_iou
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detr.inference.masks import JoinedMask
from detr.structures.detections import Detections, corners_to_xywh

EDGE = 0.015  # a box within this share of a tile's side from a seam may be cut by it
SAME_OBJECT = 0.5  # IoU


def merge(windows: np.ndarray, parts: Sequence[Detections]) -> Detections:
    """One detection for each object, best first. `parts[v]` was found on `windows[v]`, and is in its pixels."""
    if len(parts) == 1:
        return parts[0]
    view = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    found = Detections.join(parts)
    found = replace(found, boxes=found.boxes + windows[view][:, [0, 1, 0, 1]].astype(np.float32))
    picture = np.array([0, 0, *windows[:, 2:].max(0)])
    interiors = _interiors(windows, picture)
    cut = ~_inside(found.boxes, interiors[view])
    # Where another tile has a clear sight of a cut box, that tile knows better what is there.
    kept = np.ones(len(found), bool)
    for interior in interiors[(windows != picture).any(1)]:
        kept &= ~(cut & _inside(found.boxes, interior))
    order = np.flatnonzero(kept)[np.argsort(-found.scores[kept], kind="stable")]
    found, view, cut = found[order], view[order], cut[order]

    objects = _objects(found, view, windows)
    best = np.sort(np.unique(objects, return_index=True)[1])
    merged = found[best]
    for row in np.flatnonzero(cut[best]):  # it takes the box of an uncut piece, or else the union of all
        pieces = objects == objects[best[row]]
        whole, boxes = found.boxes[pieces & ~cut], found.boxes[pieces]
        merged.boxes[row] = whole[0] if len(whole) else [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)]
        if found._rles is not None and merged._rles is not None:  # and likewise the mask
            merged._rles[row] = JoinedMask(
                found._rles[pieces & ~cut][:1] if len(whole) else found._rles[pieces]
            )
    return merged


def _interiors(windows: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """The windows, less a margin along each side that is a seam and not the picture's border."""
    margins = EDGE * np.tile(windows[:, 2:] - windows[:, :2], 2)
    return windows + np.where(windows == picture, -np.inf, margins) * (1, 1, -1, -1)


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
        # Scores count too, or at a low threshold a faint duplicate could take the place of the true partner.
        affinity = np.where(
            ious > SAME_OBJECT, ious * np.sqrt(np.outer(found.scores[mine], found.scores[theirs])), -1
        )
        choice = affinity.argmax(1)
        mutual = (affinity.argmax(0)[choice] == np.arange(len(mine))) & (affinity.max(1) >= 0)
        links += zip(mine[mutual], theirs[choice[mutual]], strict=True)
    ends = np.array(links, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(len(found), len(found)))
    return connected_components(graph, directed=False)[1]
