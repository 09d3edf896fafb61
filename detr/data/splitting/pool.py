"""The images that a run may use, and their division into two sides that share none."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from detr.data.joining import concatenated
from detr.data.problems import Problem
from detr.data.splitting.copies import originals
from detr.data.splitting.hold_out import held_out, held_out_by_name
from detr.data.splitting.identifying import identified, identities_of
from detr.data.splitting.scenes import Scenes
from detr.errors import InputError
from detr.io.events import log
from detr.structures.identity import Lineage
from detr.structures.split import Split

NEVER = -1
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Sides:
    train: Split
    val: Split
    copies: list[Problem] = field(default_factory=list)  # left out of training
    held: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # for each training image of the pool
    seen: int = 0  # validation images that were left out, since the model has trained on them

    def report(self) -> None:
        if self.held.any():
            log.info(
                "%d of %d images are held out to validate on, the same every time.",
                self.held.sum(),
                len(self.held),
            )
        if self.copies:
            log.info(
                "Left out of training, as copies of validation or test images: %d, such as %s.",
                len(self.copies),
                self.copies[0].file,
            )
        if self.seen:
            log.info("Left out of validation, since the model has trained on them: %d images.", self.seen)


@dataclass(frozen=True, kw_only=True)
class Pool:
    train: Split
    val: Split | None  # as the files give it
    test: Split | None
    homes: np.ndarray  # (N,) int: the dataset as a part of which a training image may be held out, or NEVER
    share: float | Literal["auto"]
    stated: frozenset[str] = frozenset()  # the tasks whose shapes the label files have

    def __post_init__(self) -> None:
        for name in ("train", "val", "test"):
            if (split := getattr(self, name)) is not None:
                object.__setattr__(self, name, identified(split))

    def with_each(self, change: Callable[[Split], Split]) -> Self:
        val, test = (None if split is None else change(split) for split in (self.val, self.test))
        return replace(self, train=change(self.train), val=val, test=test)

    def divide(self, parent: Lineage | None = None) -> Sides:
        """Nothing that `parent` has trained on is validated on."""
        parent, (pool, copies) = parent or Lineage(), self._apart()
        if pool.val is None and not self.share:
            log.warning("data.hold_out is 0, so validation uses the training images.")
            sides = pool._sides(np.zeros(len(self.train), bool), {}, val=None)
            return replace(sides, val=replace(sides.train, name="val"))

        # Together, since two datasets may have frames of one clip.
        images = np.concatenate([np.zeros(0, np.int64), *pool._datasets()])
        held = np.zeros(len(self.train), bool)
        if len(images):
            held[images] = held_out(self.train.select(images), self.share, parent)
        val, left_out = pool.val, 0
        if val is not None and (trained := parent.trained_on(identities_of(val))).any():
            val, left_out = val.select(np.flatnonzero(~trained)), int(trained.sum())
        if not held.any() and (not val or (left_out and not val.box_counts().any())):
            raise InputError(
                "The model has trained on every image that could validate it. Add new images; or, to validate on "
                "training images all the same, set data.val_split=train data.hold_out=0."
                if left_out or parent.trained_on(identities_of(self.train)).any()
                else "No image with boxes can be spared to validate on: there is one picture, or each has all the "
                "boxes of a class. Add more, or set data.hold_out=0."
            )
        return replace(pool._sides(held, copies, val=val), seen=left_out)

    def divide_as(self, model: Lineage | None) -> Sides:
        """As the model's own run did, if this is its dataset."""
        if model is None:
            return self.divide_by_name()
        given = [] if self.val is None else [identities_of(self.val)]
        if not (self.share or given) or not model.validates_among(identities_of(self.train), *given):
            return self.divide(model)
        (pool, copies), held = self._apart(), model.validated_on(identities_of(self.train))
        return pool._sides(held if pool.val is None else held & (self.homes != NEVER), copies, val=pool.val)

    def divide_by_name(self) -> Sides:
        """As the run of a model that has no lineage did. It left out no copies."""
        held = np.zeros(len(self.train), bool)
        for images in self._datasets() if self.share else ():
            held[images] = held_out_by_name(self.train.select(images), self.share)
        train = self.train.select(np.flatnonzero(~held))
        return Sides(train, self._validation(held, self.val) or replace(train, name="val"), held=held)

    def _apart(self) -> tuple[Self, dict[int, str]]:
        """With the training images that are copies of validation images. If nearly all are, those give way instead."""
        if (copies := self._copies_of(self.val)) is not None or self.val is None:
            return self, copies or {}
        rest = self.val.select(np.flatnonzero(originals(self.val, self.train) < 0))
        is_of_use = rest.box_counts().any() and len(rest) > (1 - _NEARLY_ALL) * len(self.val)
        log.warning(
            "The validation split repeats the training split, so %s.",
            f"only its {len(rest):,} other images are used" if is_of_use else "it is not used",
        )
        return replace(self, val=rest if is_of_use else None), {}

    def _datasets(self) -> list[np.ndarray]:
        """The training images of each dataset that holds some out."""
        if self.val is None and (self.homes == NEVER).all():
            return [np.arange(len(self.train))]
        return [np.flatnonzero(self.homes == home) for home in np.unique(self.homes[self.homes != NEVER])]

    def _sides(self, held: np.ndarray, copies: dict[int, str], *, val: Split | None) -> Sides:
        """`copies` are those of `val`."""
        for unseen in (self.test, self._validation(held, None)):
            copies = copies | (self._copies_of(unseen, ~held) or {})
        copies = self._in_held_scenes(held) | copies
        copies = {image: copies[image] for image in sorted(copies) if not held[image]}
        return Sides(
            train=self.train.select(np.setdiff1d(np.flatnonzero(~held), list(copies))),
            val=self._validation(held, val),
            copies=[
                Problem("withheld_image", "train", self.train.files[image], f"a copy of {file}")
                for image, file in copies.items()
            ],
            held=held,
        )

    def _in_held_scenes(self, held: np.ndarray) -> dict[int, str]:
        """Images that only train, such as other frames that a model labelled, each with a held-out one like it."""
        only_trains = (self.homes == NEVER) & ~held
        if not held.any() or not (only_trains.any() and (self.homes != NEVER).any()):
            return {}
        found: dict[int, str] = {}
        for group in Scenes(self.train).groups()[0]:
            if held[group].any() and (held | only_trains)[group].all():
                found |= dict.fromkeys(group.tolist(), self.train.files[group[held[group]][0]])
        return found

    def _validation(self, held: np.ndarray, given: Split | None) -> Split:
        own = replace(self.train.select(np.flatnonzero(held)), name="val")
        return own if given is None else concatenated("val", {0: given, 1: own}) if len(own) else given

    def _copies_of(self, unseen: Split | None, among: np.ndarray | None = None) -> dict[int, str] | None:
        """The training images that are in `unseen` too, with its file; None if nearly all are."""
        if unseen is None or not len(unseen):
            return {}
        images = np.arange(len(self.train)) if among is None else np.flatnonzero(among)
        found = originals(self.train.select(images), unseen)
        if (found >= 0).sum() > _NEARLY_ALL * len(images):
            return None
        return {
            image: unseen.files[other]
            for image, other in zip(images.tolist(), found, strict=True)
            if other >= 0
        }
