"""The images that a run may use, and their division into two sides that share none."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from detr.console import log
from detr.data.joining import concatenated
from detr.data.problems import Problem
from detr.data.splitting.copies import originals
from detr.data.splitting.hold_out import held_out, held_out_by_name
from detr.data.splitting.identifying import identified, identities_of
from detr.errors import InputError
from detr.structures.identity import Lineage
from detr.structures.split import Split

NEVER = -1
_THE_SAME_SPLIT = (
    0.9  # of the training images; a split with copies of as many is the training split over again
)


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

    def __post_init__(self) -> None:
        for name in ("train", "val", "test"):
            if (split := getattr(self, name)) is not None:
                object.__setattr__(self, name, identified(split))

    def with_each(self, change: Callable[[Split], Split]) -> Self:
        val, test = (None if split is None else change(split) for split in (self.val, self.test))
        return replace(self, train=change(self.train), val=val, test=test)

    def divide(self, parent: Lineage | None = None) -> Sides:
        """Nothing that `parent` has trained on is validated on."""
        parent, pool = parent or Lineage(), self
        copies = self._copies_of(self.val)
        if copies is None:
            pool, copies = replace(self, val=None), {}
        if pool.val is None and not self.share:
            log.warning("data.hold_out is 0, so validation uses the training images.")
            sides = pool._sides(np.zeros(len(self.train), bool), {}, val=None)
            return replace(sides, val=replace(sides.train, name="val"))

        held, seen = np.zeros(len(self.train), bool), parent.trained_on(identities_of(self.train))
        for images in pool._datasets():
            held[images] = held_out(self.train.select(images), self.share, seen[images])
        val, left_out = pool.val, 0
        if val is not None and (trained := parent.trained_on(identities_of(val))).any():
            val, left_out = val.select(np.flatnonzero(~trained)), int(trained.sum())
        if not held.any() and (val is None or (left_out and not val.box_counts().any())):
            raise InputError(
                "The model has trained on every image that could validate it. Add new images; or, to validate on "
                "training images all the same, set data.val_split=train data.hold_out=0."
                if seen.any() or left_out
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
        held = model.validated_on(identities_of(self.train))
        if (copies := self._copies_of(self.val)) is None:
            return self._sides(held, {}, val=None)
        return self._sides(held & (self.homes != NEVER) if given else held, copies, val=self.val)

    def divide_by_name(self) -> Sides:
        """As the run of a model that has no lineage did. It left out no copies."""
        held = np.zeros(len(self.train), bool)
        for images in self._datasets() if self.share else ():
            held[images] = held_out_by_name(self.train.select(images), self.share)
        train = self.train.select(np.flatnonzero(~held))
        return Sides(train, self._validation(held, self.val) or replace(train, name="val"), held=held)

    def _datasets(self) -> list[np.ndarray]:
        """The training images of each dataset that holds some out."""
        if self.val is None and (self.homes == NEVER).all():
            return [np.arange(len(self.train))]
        return [np.flatnonzero(self.homes == home) for home in np.unique(self.homes[self.homes != NEVER])]

    def _sides(self, held: np.ndarray, copies: dict[int, str], *, val: Split | None) -> Sides:
        """`copies` are those of `val`."""
        for unseen in (self.test, self._validation(held, None)):
            copies = copies | (self._copies_of(unseen, ~held) or {})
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

    def _validation(self, held: np.ndarray, given: Split | None) -> Split:
        own = replace(self.train.select(np.flatnonzero(held)), name="val")
        return own if given is None else concatenated("val", {0: given, 1: own}) if len(own) else given

    def _copies_of(self, unseen: Split | None, among: np.ndarray | None = None) -> dict[int, str] | None:
        """The training images that are in `unseen` too, with its file; None if nearly all are."""
        if unseen is None or not len(unseen):
            return {}
        images = np.arange(len(self.train)) if among is None else np.flatnonzero(among)
        found = originals(self.train.select(images), unseen)
        if (found >= 0).sum() > _THE_SAME_SPLIT * len(images):
            return None
        return {
            image: unseen.files[other]
            for image, other in zip(images.tolist(), found, strict=True)
            if other >= 0
        }
