"""Counting objects, crossings and visits. Only the objects in sight are kept in memory."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from detr.structures.detections import Detections
from detr.tracking.places import Place, Position

OBJECTS = "objects"
_MARGIN = 0.15  # of a box's shorter side: a centre that trembles on a line crosses it once
_TRAIL = 30  # frames


@dataclass
class Followed:
    """One object. It is of the class with the highest sum of scores, so earlier events may change their class."""

    last_frame: int = 0
    votes: Counter[str] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=lambda: Counter([OBJECTS]))
    positions: dict[str, Position] = field(default_factory=dict)  # by place
    trail: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_TRAIL))


class Census:
    def __init__(self, places: Sequence[Place], patience: int) -> None:
        """An object that has not been seen for more than `patience` frames does not come back."""
        self.places, self._patience, self.frames = places, patience, 0
        self.followed: dict[int, Followed] = {}
        events = [OBJECTS, *(event for place in places for event in place.events)]
        self._ended: dict[str, Counter[str]] = {event: Counter() for event in events}

    def add(self, found: Detections) -> None:
        self.frames += 1
        assert found.tracks is not None
        for track, name, score, box in zip(
            found.tracks.tolist(), found.names, found.scores, found.boxes, strict=True
        ):
            own, centre = self.followed.setdefault(track, Followed()), (box[:2] + box[2:]).astype(float) / 2
            own.last_frame = self.frames
            own.votes[name] += score
            own.trail.append((centre[0], centre[1]))
            for place in self.places:
                if abs(distance := place.distance(centre)) > _margin(place, box):
                    now = Position(centre, distance > 0)
                    if event := place.event(own.positions.get(place.name), now):
                        own.events[event] += 1
                    own.positions[place.name] = now
        for track in [
            key for key, own in self.followed.items() if self.frames - own.last_frame > self._patience + 2
        ]:
            _enter(self.followed.pop(track), self._ended)

    def counts(self) -> dict[str, Counter[str]]:
        """So far: by event, and then by class."""
        counts = {event: Counter(own) for event, own in self._ended.items()}
        for own in self.followed.values():
            _enter(own, counts)
        return counts


def _margin(place: Place, box: np.ndarray) -> float:
    """A zone may be much smaller than an object."""
    extents = np.ptp(place.points, axis=0)
    return _MARGIN * min(*(box[2:] - box[:2]), extents.min() if len(place.points) > 2 else np.inf)


def _enter(own: Followed, counts: dict[str, Counter[str]]) -> None:
    for event, times in own.events.items():
        counts[event][own.votes.most_common(1)[0][0]] += times
