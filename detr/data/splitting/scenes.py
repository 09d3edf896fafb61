"""Images that must stay on one side of a hold-out: copies, near-copies and the frames of a clip.

Distances are between the images' patterns. Names are only hints, which the content has to bear out.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detr.data.formats.layout import stem_of
from detr.data.splitting.identifying import identities_of, source_name
from detr.structures.split import Split

_UNRELATED = math.sqrt(2)
# Shares of the distance between unrelated images. Among a thousand photos from the web, the nearest pairs are at 0.6.
_NEAR, _NEXT_FRAME, _NEXT_NAMED_FRAME = 0.5, 0.8, 0.9
_NOISE = 0.04  # the distance that compression causes
_LARGEST_SCENE = 0.35  # of all images
_SAMPLED, _WALKED = 500, 50  # images
_PAIRS_AT_ONCE = 2**24
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)
_SAYS_FRAME = re.compile(r"frame|[._](mp4|mov|avi|mkv|webm)(?![a-z])", re.IGNORECASE)


class Scenes:
    def __init__(self, split: Split) -> None:
        identities = identities_of(split)
        self._digests, self._patterns = identities.digests, identities.patterns()
        self._folders = [str(split.path(image).parent) for image in range(len(split))]
        self._sources = list(map(source_name, split.files))
        self._names = [
            source or stem_of(file) for source, file in zip(self._sources, split.files, strict=True)
        ]

    def groups(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The images of each scene; and (N,) bool, which images are in a part of a larger one.

        A scene that is a large part of the dataset is looked at again on its own scale. The shots of a fixed
        camera then fall apart, since all differ about equally. A clip holds, since each frame is close to the next.
        """
        done, open_groups = [], self._linked(np.argsort(self._digests, kind="stable"), _UNRELATED)
        in_a_part = np.zeros(len(self._digests), bool)
        while open_groups:
            group = open_groups.pop()
            is_large = len(group) > max(2, _LARGEST_SCENE * len(self._digests))
            parts = self._linked(group, self._typical_distance(group)) if is_large else [group]
            if len(parts) > 1:
                open_groups += parts
                in_a_part[group] = True
            else:
                done.append(group)
        return done, in_a_part

    def in_order(self, images: np.ndarray) -> np.ndarray:
        """A clip's frames in time: by their names, unless those are shuffled."""
        by_name = np.array(sorted(images.tolist(), key=self._natural_key))
        nearest_steps = self._steps(list(islice(self._walk(images), _WALKED)))
        if len(images) < 3 or np.median(self._steps(by_name)) <= max(2 * np.median(nearest_steps), _NOISE):
            return by_name
        return np.array(list(self._walk(images)))[::-1]  # its first steps are the surest

    def _walk(self, images: np.ndarray) -> Iterator[int]:
        """From the most unusual frame, always on to the nearest of the rest."""
        patterns, is_left = self._patterns[images], np.ones(len(images), bool)
        products = -patterns @ patterns.mean(0)
        for _ in images:
            place = np.where(is_left, products, -np.inf).argmax()
            yield int(images[place])
            is_left[place], products = False, patterns @ patterns[place]

    def _linked(self, images: np.ndarray, unrelated: float) -> list[np.ndarray]:
        """`images` are in the order of their digests, and so is each group."""
        places = dict(zip(images.tolist(), range(len(images)), strict=True))
        pairs = [
            (places[a], places[b]) for a, b in (*self._namesakes(images), *self._frames(images, unrelated))
        ]
        labels = _merged(np.arange(len(images)), *np.array(pairs, np.int64).reshape(-1, 2).T)

        patterns = self._patterns[images]
        least_product = 1 - max(_NEAR * unrelated, _NOISE) ** 2 / 2
        rows = max(1, _PAIRS_AT_ONCE // len(images))
        for start in range(0, len(images), rows):
            block = patterns[start : start + rows]
            mirrored = block.reshape(len(block), 16, 16, 3)[:, :, ::-1].reshape(block.shape)
            products = np.maximum(block @ patterns[start:].T, mirrored @ patterns[start:].T)
            labels = _merged(labels, *(start + np.argwhere(products > least_product).T))
        order = np.argsort(labels, kind="stable")
        return np.split(images[order], np.flatnonzero(np.diff(labels[order])) + 1)

    def _namesakes(self, images: np.ndarray) -> Iterator[tuple[int, int]]:
        first: dict[object, int] = {}
        for image in images.tolist():
            yield first.setdefault(int(self._digests[image]), image), image
            if self._sources[image]:
                yield first.setdefault(self._sources[image], image), image

    def _frames(self, images: np.ndarray, unrelated: float) -> Iterator[tuple[int, int]]:
        """Neighbours in a numbered series, if most of them are alike. They may be seconds apart."""
        series: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for image in images.tolist():
            if found := _NUMBERED.fullmatch(self._names[image]):
                series[self._folders[image], found[1], found[3]].append(image)
        for (_, before, _), members in series.items():
            members.sort(key=self._natural_key)
            if not len(steps := self._steps(members)):
                continue
            if _SAYS_FRAME.search(before) and np.median(steps) < _NEXT_NAMED_FRAME * _UNRELATED:
                yield from pairwise(members)
            elif np.median(steps) < (limit := _NEXT_FRAME * unrelated):
                yield from (pair for pair, step in zip(pairwise(members), steps, strict=True) if step < limit)

    def _natural_key(self, image: int) -> list[str | int]:
        parts = re.split(r"(\d+)", f"{self._folders[image]}/{self._names[image]}")
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    def _steps(self, images: Sequence[int] | np.ndarray) -> np.ndarray:
        patterns = self._patterns[images]
        return _distances((patterns[1:] * patterns[:-1]).sum(1))

    def _typical_distance(self, images: np.ndarray) -> float:
        patterns = self._patterns[images[:_SAMPLED]]
        return float(np.median(_distances((patterns @ patterns.T)[np.triu_indices(len(patterns), 1)])))


def _distances(products: np.ndarray) -> np.ndarray:
    return np.sqrt((2 - 2 * products).clip(0))


def _merged(labels: np.ndarray, *ends: np.ndarray) -> np.ndarray:
    """With one label for the two ends of each link."""
    first, second = (labels[each] for each in ends)
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(len(labels),) * 2)
    return connected_components(links, directed=False)[1][labels]
