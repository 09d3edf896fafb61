"""Joining what is found on the overlapping tiles of a picture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detr.evaluation.neighbours import best_of_each, overlapping, overlapping_corners
from detr.structures.detections import Detections, corners_to_xywh
from detr.structures.quadrilaterals import of_corners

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
    tiles, doubted = np.flatnonzero((windows != picture).any(1)), np.flatnonzero(cut)
    reach = corners_to_xywh(found.boxes[doubted] + (-1, -1, 1, 1))  # so that a box of no area has one
    rows, near, _ = overlapping(reach, corners_to_xywh(windows[tiles]))
    kept = np.ones(len(found), bool)
    kept[doubted[rows[_inside(found.boxes[doubted[rows]], interiors[tiles[near]])]]] = False
    order = np.flatnonzero(kept)[np.argsort(-found.scores[kept], kind="stable")]
    found, view, cut = found[order], view[order], cut[order]

    objects = _objects(found, view, windows)
    best = np.sort(np.unique(objects, return_index=True)[1])
    merged, members, shown_by = found[best], _members(objects, len(best)), list(best[:, None])
    for row in np.flatnonzero(cut[best]):  # it takes the box of an uncut piece, or else the union of all
        pieces = members[objects[best[row]]]
        pieces = shown_by[row] = pieces if cut[pieces].all() else pieces[~cut[pieces]][:1]
        merged.boxes[row] = [*found.boxes[pieces, :2].min(0), *found.boxes[pieces, 2:].max(0)]
    return replace(merged, by_task={task: shapes.merged(shown_by) for task, shapes in found.by_task.items()})


def _interiors(windows: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """The windows, less a margin along each side that is a seam and not the picture's border."""
    margins = EDGE * np.tile(windows[:, 2:] - windows[:, :2], 2)
    return windows + np.where(windows == picture, -np.inf, margins) * (1, 1, -1, -1)


def _inside(boxes: np.ndarray, region: np.ndarray) -> np.ndarray:
    return np.all((boxes[:, :2] >= region[..., :2]) & (boxes[:, 2:] <= region[..., 2:]), axis=1)


def _members(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows of each of `count` groups, in their order."""
    return np.split(np.argsort(groups, kind="stable"), np.bincount(groups, minlength=count).cumsum()[:-1])


def _objects(found: Detections, view: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """(n,) a number for each detection, shared by those that show one object.

    Two do if they come from different views, and are each other's best match where those views overlap.
    """
    rows, extents = _members(view, len(windows)), corners_to_xywh(windows)
    neighbours = np.column_stack(overlapping(extents, extents)[:2])
    links: list[tuple[int, int]] = []
    for both in neighbours[neighbours[:, 0] < neighbours[:, 1]]:
        region = np.tile(windows[both, :2].max(0), 2), np.tile(windows[both, 2:].min(0), 2)
        (mine, my_boxes), (theirs, their_boxes) = (_seen_in(region, found, rows[one]) for one in both)
        if (corners := found.corners) is None:
            first, second, ious = overlapping(my_boxes, their_boxes, SAME_OBJECT)
        else:
            within = of_corners(np.r_[region[0][:2], region[1][:2]])
            first, second, ious = overlapping_corners(corners[mine], corners[theirs], SAME_OBJECT, within)
        alike = (ious > SAME_OBJECT) & (found.labels[mine[first]] == found.labels[theirs[second]])
        mine, theirs = mine[first[alike]], theirs[second[alike]]
        # Scores count too, or at a low threshold a faint duplicate could take the place of the true partner.
        affinity = ious[alike] * np.sqrt(found.scores[mine] * found.scores[theirs])
        mutual = np.intersect1d(best_of_each(mine, affinity), best_of_each(theirs, affinity))
        links += zip(mine[mutual], theirs[mutual], strict=True)
    ends = np.array(links, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(len(found), len(found)))
    return connected_components(graph, directed=False)[1]


def _seen_in(
    region: tuple[np.ndarray, np.ndarray], found: Detections, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of `rows` that reach into the region, and their parts within it as x, y, width, height."""
    parts = corners_to_xywh(found.boxes[rows].clip(*region))
    reaching = (parts[:, 2:] > 0).all(1)
    return rows[reaching], parts[reaching]
