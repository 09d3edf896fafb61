"""Object keypoint similarity, as pycocotools computes it."""

from collections.abc import Iterator

import numpy as np

from detr.errors import InputError, some_of
from detr.structures.detections import corners_to_xywh, xywh_to_corners
from detr.structures.quadrilaterals import bounds
from detr.tasks.keypoints.poses import Skeletal
from detr.tasks.keypoints.skeleton import Skeleton

_WIDEST_DEFAULT = 0.11  # no sigma is larger, unless the labels state it
_REACH = 2.4  # times sigma and the object's size: further off, no point has a similarity of 0.5


def oks(
    found: Skeletal, true: Skeletal, boxes: np.ndarray, areas: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """(n, m), and 0 for the pairs that are not `wanted`. `boxes` and `areas` are those of the `true` objects."""
    result, (rows, columns) = np.zeros(wanted.shape), np.nonzero(wanted)
    for pairs, skeleton, ours, theirs in aligned(found[rows], true[columns]):
        own, is_labelled = columns[pairs], np.isfinite(theirs[..., 0])
        is_blank, around = ~is_labelled.any(1, keepdims=True), _surroundings(boxes[own])[:, None]
        theirs = np.where(is_blank[..., None], ours.clip(around[..., :2], around[..., 2:]), theirs)
        spreads = 2 * (2 * skeleton.oks_sigmas()) ** 2 * (areas[own, None] + np.spacing(1))
        each = np.exp(-((ours - theirs) ** 2).sum(2) / spreads)
        result[rows[pairs], own] = np.mean(each, 1, where=is_labelled | is_blank)
    return result


def within_reach(true: Skeletal, boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """(m, 4) x, y, width, height: a detection needs a point in there to match the object."""
    sigma = max([_WIDEST_DEFAULT, *(sigma for skeleton in true.skeletons for sigma in skeleton.sigmas)])
    corners = np.where(true.present[:, None], bounds(true.points), _surroundings(boxes))
    return corners_to_xywh(corners + _REACH * sigma * np.sqrt(areas)[:, None] * (-1, -1, 1, 1))


def aligned(found: Skeletal, true: Skeletal) -> Iterator[tuple[np.ndarray, Skeleton, np.ndarray, np.ndarray]]:
    """Of pairs in equal rows, in groups: their rows, the true skeleton, and both sides' points in its order."""
    for skeleton, rows in true.by_skeleton():
        for own, places in found[rows].by_skeleton():
            pairs, wanted = rows[places], skeleton or own
            if not own:
                continue
            if (order := wanted.places_in(own)) is None:
                raise InputError(
                    f"The labels have the keypoints {some_of(wanted.names)}, and the detections of that class "
                    f"{some_of(own.names)}. Give both the same points, under the same names."
                )
            theirs = (
                true.points[pairs, : len(wanted)] if skeleton else np.full((len(pairs), len(own), 2), np.nan)
            )
            yield pairs, wanted, found.points[pairs][:, order], theirs


def _surroundings(boxes: np.ndarray) -> np.ndarray:
    """Within these corners, any point suits an object that has none labelled."""
    return xywh_to_corners(boxes) + np.tile(boxes[:, 2:], 2) * (-1, -1, 1, 1)
