"""The points that the objects of a class have."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

# How far people's labels of a point differ, as a share of the object's size. COCO measured them for its persons.
_COCO_PARTS = {"eye": 0.025, "ear": 0.035, "shoulder": 0.079, "elbow": 0.072, "wrist": 0.062}
_COCO_PARTS |= {"hip": 0.107, "knee": 0.087, "ankle": 0.089}
_COCO_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma for part, sigma in _COCO_PARTS.items() for side in ("left", "right")
}
_COCO_FLIP = (0, *(point + (1 if point % 2 else -1) for point in range(1, 17)))
_USUAL_SIGMA = 0.05

_SIDES = {"left": "right", "l": "r", "左": "右"}
_SIDES |= {right: left for left, right in _SIDES.items()}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]")


@dataclass(frozen=True)
class Skeleton:
    names: tuple[str, ...] = ()  # numbers from 0, where the labels give none
    links: tuple[tuple[int, int], ...] = ()  # for drawing
    flip_idx: tuple[int, ...] = ()  # as the labels state these two, or empty
    sigmas: tuple[float, ...] = ()

    @classmethod
    def of(cls, names: int | Iterable[Any], links: Any = (), flip_idx: Any = (), sigmas: Any = ()) -> Self:
        """From what a file states. Links, flips and sigmas that do not fit the points are left out."""
        own = [str(name).strip() for name in (range(names) if isinstance(names, int) else names)]
        own = [name if own.index(name) == place else f"{name} {place}" for place, name in enumerate(own)]
        points, pairs = range(len(own)), _numbers(links, (-1, 2)).tolist()
        flips, spreads = _numbers(flip_idx, (len(own),)), _numbers(sigmas, (len(own),))
        return cls(
            tuple(own),
            tuple((int(a), int(b)) for a, b in pairs if a in points and b in points),
            tuple(map(int, flips)) if all(point in points for point in flips) else (),
            tuple(spreads.tolist()) if (spreads > 0).all() else (),
        )

    def to_json(self) -> dict[str, Any]:
        return {key: np.array(value, object).tolist() for key, value in asdict(self).items() if value}

    @classmethod
    def from_json(cls, value: Any) -> Self:
        if not isinstance(value, dict) or not isinstance(value.get("names", []), list):
            raise ValueError("a skeleton should have a list of names")
        return cls.of(*(value.get(key, ()) for key in ("names", "links", "flip_idx", "sigmas")))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_named(self) -> bool:
        return self.names != tuple(map(str, range(len(self))))

    def places_in(self, other: "Skeleton") -> list[int] | None:
        """Of each point: by name, or in order if either has no names. None if `other` lacks some."""
        if set(self.names) <= set(other.names):
            return list(map(other.names.index, self.names))
        in_order = len(self) == len(other) and not (self.is_named and other.is_named)
        return list(range(len(self))) if in_order else None

    def joined(self, other: "Skeleton") -> "Skeleton":
        """With the points of both."""
        if other.places_in(self) is not None and (self.is_named or not other.is_named):
            return self
        if self.places_in(other) is not None:
            return other
        both = Skeleton.of(dict.fromkeys(self.names + other.names))
        places = other.places_in(both) or []
        return replace(both, links=self.links + tuple((places[a], places[b]) for a, b in other.links))

    def oks_sigmas(self) -> np.ndarray:
        if self.sigmas:
            return np.array(self.sigmas)
        if sorted(keys := ["_".join(_words(name)) for name in self.names]) == sorted(_COCO_SIGMAS):
            return np.array([_COCO_SIGMAS[key] for key in keys])
        is_person = not self.is_named and self.flip_idx == _COCO_FLIP
        return np.array(list(_COCO_SIGMAS.values())) if is_person else np.full(len(self), _USUAL_SIGMA)

    def mirror(self) -> list[int] | None:
        """The point that each one becomes in a mirror. None if that is unknown, or what is stated is plainly wrong.

        Tools write a `flip_idx` that swaps nothing when they were told nothing, so it only holds for a lone point.
        """
        unchanged, words = list(range(len(self))), list(map(_words, self.names))
        swapped = [[_SIDES.get(word, word) for word in own] for own in words]
        by_names = [words.index(own) if own in words else -1 for own in swapped]
        flips = list(self.flip_idx) if self.flip_idx and list(self.flip_idx) != unchanged else by_names
        contradicts = any(
            named not in (-1, own, flip) for own, named, flip in zip(unchanged, by_names, flips, strict=True)
        )
        if -1 in flips or contradicts or [flips[point] for point in flips] != unchanged:
            return None
        return flips if flips != unchanged or len(self) < 2 else None


def joined_by_class(classes: int, stated: Iterable[tuple[int, Skeleton]]) -> list[Skeleton]:
    """From pairs of a label and a skeleton that some of its objects have."""
    skeletons = [Skeleton()] * classes
    for label, skeleton in stated:
        skeletons[label] = skeletons[label].joined(skeleton)
    return skeletons


def most_points(skeletons: Sequence[Skeleton]) -> int:
    """The width of an array that holds any of them."""
    return max([1, *map(len, skeletons)])


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _numbers(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.array(values, float).reshape(shape)
    except (TypeError, ValueError, OverflowError):
        return np.zeros(0)
