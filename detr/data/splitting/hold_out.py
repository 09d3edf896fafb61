"""Choosing validation images from a split that has none beside it."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np

from detr.data.formats.layout import stem_of
from detr.data.splitting.identifying import identities_of
from detr.data.splitting.scenes import Scenes
from detr.structures.identity import Lineage, digest_of
from detr.structures.split import Split

_USUAL_SHARE = 0.1
_ENOUGH = 10  # images. A tiny set gives up to a quarter of itself to get there.


def held_out(split: Split, share: float | Literal["auto"], parent: Lineage) -> np.ndarray:
    """(N,) bool, and never what `parent` has trained on. All false if no image with boxes can be spared.

    Each scene draws a lot from its content, and is held out if that is below the share. So other scenes and the
    seed have no say in it, but for the bounds on the total, which bind mostly in small sets.
    """
    usual = _USUAL_SHARE if share == "auto" else share
    wanted = max(1, round(usual * len(split)), min(_ENOUGH, round(len(split) / 4)) if share == "auto" else 0)
    scenes, identities = Scenes(split), identities_of(split)
    groups, in_a_part = scenes.groups()
    groups = list(_without_long_empty_ones(groups, split, wanted))
    lots = [
        digest_of(hashlib.sha256(int(identities.digests[group[0]]).to_bytes(8))) / 2**64 for group in groups
    ]
    drawn = [(lots[place] < usual, groups[place]) for place in np.argsort(lots)]
    choose = partial(_chosen, split, scenes, drawn, in_a_part, wanted=wanted, share=usual)

    # Scenes that the parent has not met come first. A fixed camera has none.
    seen = parent.trained_on(identities)
    if (met := seen | parent.resembles(identities)).sum() > seen.sum():
        held = choose(met, whole_scenes=True)
        if 4 * held.sum() >= wanted:
            return held
    return choose(seen, whole_scenes=False)


def _without_long_empty_ones(groups: list[np.ndarray], split: Split, longest: int) -> Iterator[np.ndarray]:
    """A camera trap's empty frames are one scene, and the thresholds must meet their share of them."""
    counts, digests = split.box_counts(), identities_of(split).digests
    for group in groups:
        if len(group) > longest and not counts[group].any():
            yield from np.split(group, np.flatnonzero(np.diff(digests[group])) + 1)
        else:
            yield group


def _chosen(
    split: Split,
    scenes: Scenes,
    drawn: list[tuple[bool, np.ndarray]],
    in_a_part: np.ndarray,
    seen: np.ndarray,
    *,
    wanted: int,
    share: float,
    whole_scenes: bool,
) -> np.ndarray:
    """`drawn` has the scenes in the order of their lots, each with whether that is below the share."""
    least, digests = max(min(wanted, _ENOUGH), wanted // 2), identities_of(split).digests
    unseen = [(is_drawn, group) for is_drawn, group in drawn if not seen[group].any()]
    for kept in ((1 - share) / 2, 0):  # of each class's boxes, for training; in the end, a single one will do
        held = _Held(split, kept)
        for is_drawn, group in unseen:
            is_wanted = held.count < least or (is_drawn and wanted >= _ENOUGH)
            if (is_wanted or not held.has_boxes) and held.count + len(group) <= 2 * wanted:
                held.take(group, for_its_boxes=not is_wanted)
        # What is left is long clips: one whole if at least as much remains, or else the end of the longest.
        for _, group in sorted(unseen, key=lambda each: len(each[1])):
            if (
                not held.suffices(least)
                and not in_a_part[group[0]]
                and held.count + len(group) <= len(split) / 2
            ):
                held.take(group, for_its_boxes=True)
        for _, group in sorted(unseen if whole_scenes else drawn, key=lambda each: -len(each[1])):
            if held.suffices(least):
                break
            # Of files with the same bytes, only one could be held out, and the others would train.
            _, firsts, times = np.unique(digests[group], return_index=True, return_counts=True)
            frames = group[firsts[times == 1]]
            if len(frames := frames[~seen[frames] & ~held.mask[frames]]):
                held.take_a_stretch(scenes.in_order(frames), max(1, wanted - held.count))
        if held.has_boxes:
            return held.mask
    return np.zeros(len(split), bool)


def held_out_by_name(split: Split, share: float | Literal["auto"]) -> np.ndarray:
    """(N,) bool, as the run of a model that has no lineage chose."""
    names = (stem_of(file).partition(".rf.")[0].encode("utf-8", "surrogatepass") for file in split.files)
    groups, group_of = np.unique([hashlib.sha256(name).digest()[:8] for name in names], return_inverse=True)
    wanted = round((_USUAL_SHARE if share == "auto" else share) * len(groups))
    return group_of < min(max(1, wanted), len(groups) - 1)


class _Held:
    """It grows, as long as every class keeps enough boxes to train on."""

    def __init__(self, split: Split, kept: float) -> None:
        self.mask, self.count, self.has_boxes = np.zeros(len(split), bool), 0, False
        self._split, counts = split, split.class_counts()
        self._spare = (counts - np.ceil(kept * counts).clip(1)).clip(0)

    def suffices(self, least: int) -> bool:
        return self.has_boxes and 2 * self.count >= least

    def take(self, images: np.ndarray, *, for_its_boxes: bool) -> bool:
        if self.mask[images].any():
            return False
        labels = [
            self._split.labels[rows][~self._split.crowd[rows]] for rows in map(self._split.rows, images)
        ]
        counts = np.bincount(np.concatenate(labels), minlength=len(self._spare))
        if (counts > self._spare).any() or (for_its_boxes and not counts.any()):
            return False
        self.mask[images], self._spare = True, self._spare - counts
        self.count, self.has_boxes = self.count + len(images), self.has_boxes or bool(counts.any())
        return True

    def take_a_stretch(self, frames: np.ndarray, length: int) -> None:
        """The last one that can be spared."""
        for end in range(len(frames), 0, -max(1, length // 2)):
            if self.take(frames[max(0, end - length) : end], for_its_boxes=True):
                return
