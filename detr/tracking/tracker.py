"""Giving each object one number, with Norfair's tracker.

It follows the centres of boxes in the scene, so that the camera's motion is not theirs. As in ByteTrack (arXiv
2110.06864), a detection below its threshold carries an object through bad frames, but never starts one.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from norfair import Detection, Distance, OptimizedKalmanFilterFactory, Tracker

from detr.inference.selection import suppress
from detr.structures.detections import Detections
from detr.tracking.camera import CameraMotion

_SIGHTINGS = 3  # that make an object
_PATIENCE, _LEAST_PATIENCE = 1.5, 5  # seconds, and frames, for which a hidden object is waited for
_DELAY = 8  # frames that are held back, so that an object's first sightings still get its number
_SAME_OBJECT = 0.8  # an IoU: two classes for one box
# Distances are in sides of the box.
_REACH, _REACH_OF_NEW, _REACH_A_SECOND = 0.9, 1.8, 1.0  # a new object's speed is not known yet
_TURN, _RESIZING, _OTHER_CLASS, _FAINT, _FAR = 0.3, 0.3, 0.4, 0.3, 1e3


@dataclass(frozen=True)
class _Sighting:
    row: int
    sides: np.ndarray  # (2,)
    label: int
    is_sure: bool
    tracks: np.ndarray  # of its frame's detections, where its number is filled in


@dataclass
class _Memory:
    """Of one object."""

    sides: np.ndarray  # they shrink slowly, since a partly hidden object has a smaller box
    unnumbered: list[_Sighting] = field(default_factory=list)
    hidden: int = 0  # frames
    has_left: bool = False


class _Distances(Distance):
    def __init__(self, memories: dict[Any, _Memory], rate: float) -> None:
        self._memories, self._rate = memories, rate

    def get_distances(self, objects: Sequence[Any], candidates: Sequence[Any] | None) -> np.ndarray:
        """(candidates, objects)"""
        if not objects or not candidates:
            return np.zeros((len(candidates or ()), len(objects)))
        memories, seen = [self._memories[each] for each in objects], [each.data for each in candidates]
        own, sides = (
            np.array([each.sides for each in memories]),
            np.array([each.sides for each in seen])[:, None],
        )
        # An object goes on as it went; or, less likely, it has turned or stopped where it was last seen.
        centres = np.array([each.points for each in candidates])
        onward, turned = (
            np.linalg.norm((centres - np.concatenate(expected)) / np.maximum(own, sides), axis=2)
            for expected in (
                [each.estimate for each in objects],
                [each.last_detection.points for each in objects],
            )
        )
        distances = np.minimum(onward, turned + _TURN) + _RESIZING * np.abs(np.log(own / sides)).sum(2)
        last = [each.last_detection.data for each in objects]
        distances += _OTHER_CLASS * np.not_equal.outer(
            [each.label for each in seen], [each.label for each in last]
        )

        is_new, is_sure = (
            np.array([each.id is None for each in objects]),
            np.array([[each.is_sure] for each in seen]),
        )
        hidden = np.array([each.hidden for each in memories]) / self._rate
        is_open = [
            not memory.has_left and (each.id is not None or sighting.is_sure)
            for each, memory, sighting in zip(objects, memories, last, strict=True)
        ]
        allowed = distances < np.where(is_new, _REACH_OF_NEW, _REACH + _REACH_A_SECOND * hidden * is_sure)
        # What was just seen has the first choice.
        return np.where(
            allowed & is_open & (is_sure | ~is_new), distances + _FAINT * (~is_sure + hidden), _FAR
        )


class ObjectTracker:
    def __init__(self, least: np.ndarray, rate: float) -> None:
        """`least` is each class's threshold, and `rate` the frames a second."""
        self.patience = max(_LEAST_PATIENCE, round(_PATIENCE * rate))  # frames
        self._least, self._camera = least, CameraMotion()
        self._memories: dict[Any, _Memory] = {}
        self._tracker = Tracker(
            "euclidean",
            distance_threshold=_FAR,
            hit_counter_max=self.patience,
            initialization_delay=_SIGHTINGS - 1,
            filter_factory=OptimizedKalmanFilterFactory(R=4, Q=0.02, vel_variance=40),
            past_detections_length=0,
        )
        self._tracker.distance_function = _Distances(self._memories, rate)

    def follow(self, frames: Iterable[Detections]) -> Iterator[Detections]:
        """Each frame's detections, with their object's number in `tracks`; or with 0, if they belong to none."""
        waiting: deque[Detections] = deque()
        for found in frames:
            waiting.append(self._update(found))
            if len(waiting) > _DELAY:
                yield waiting.popleft()
        yield from waiting

    def _update(self, found: Detections) -> Detections:
        self._camera.update(found.image, found.boxes)
        found = _one_for_each_object(found, self._least)
        tracks, is_sure = np.zeros(len(found), np.int64), found.scores >= self._least[found.labels]
        centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2 - self._camera.shift
        sides = (found.boxes[:, 2:] - found.boxes[:, :2]).clip(1)
        self._tracker.update(
            [
                Detection(centres[row][None], data=_Sighting(row, sides[row], label, is_sure[row], tracks))
                for row, label in enumerate(found.labels.tolist())
            ]
        )
        for gone in self._memories.keys() - set(self._tracker.tracked_objects):
            del self._memories[gone]
        for each in self._tracker.tracked_objects:
            self._remember(each, tracks, found.size[::-1])
        return replace(found, tracks=tracks)

    def _remember(self, tracked: Any, tracks: np.ndarray, size: tuple[int, ...]) -> None:
        sighting = tracked.last_detection.data
        memory = self._memories.setdefault(tracked, _Memory(sighting.sides))
        if sighting.tracks is not tracks:
            # Or it would take the place of the next object to come in there.
            centre = tracked.estimate[0] + self._camera.shift
            memory.hidden += 1
            memory.has_left |= bool(memory.hidden > 2 and ((centre < 0) | (centre > size)).any())
            return
        memory.hidden, memory.sides = 0, np.maximum(sighting.sides, 0.9 * memory.sides + 0.1 * sighting.sides)
        memory.unnumbered = [*memory.unnumbered[-_DELAY:], sighting]
        while tracked.id is not None and memory.unnumbered:
            earlier = memory.unnumbered.pop()
            earlier.tracks[earlier.row] = tracked.id


def _one_for_each_object(found: Detections, least: np.ndarray) -> Detections:
    """A DETR may give one box for two classes. The one that is furthest above its threshold stays."""
    found = found[np.argsort(least[found.labels] / found.scores.clip(1e-9), kind="stable")]
    rows = np.arange(len(found))
    kept = suppress(replace(found, labels=0 * rows, tracks=rows), _SAME_OBJECT).tracks
    return (found := found[kept])[np.argsort(-found.scores, kind="stable")]
