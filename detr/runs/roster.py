"""The images that a run began with, so that a resume finds each on its side, and can tell other data."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from detr.data.joining import concatenated
from detr.data.splitting.identifying import identities_of
from detr.data.splitting.pool import Pool, Sides
from detr.io.events import log
from detr.structures.split import Split

Hashes = Callable[[Split], np.ndarray]


@dataclass(frozen=True)
class Roster:
    """For each image, a hash of its identity, its size and its labels."""

    train: np.ndarray
    val: np.ndarray
    # Copies, empty images, and those that the first model had trained on.
    unused: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    gone: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # at the latest start

    @classmethod
    def of(cls, train: Split, val: Split, pool: Pool) -> Self:
        used = _hashes(train), _hashes(val)
        return cls(*used, unused=np.setdiff1d(_all(pool, _hashes), np.concatenate(used)))

    @classmethod
    def restored(cls, tensors: dict[str, Tensor]) -> Self:
        return cls(**{name: tensor.numpy() for name, tensor in tensors.items()})

    @property
    def counts(self) -> tuple[int, int]:
        return len(self.train), len(self.val)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.tensor(hashes) for name, hashes in vars(self).items() if len(hashes)}

    def sides_in(self, pool: Pool, hashes: Hashes | None = None) -> tuple[Sides, bool, bool]:
        """Its images in their order; whether they are those of the latest start; and whether the pool has others."""
        given, trainable = np.split(self._known(pool, hashes), [len(pool.val or ())])
        train, val = _places(self.train, trainable), _places(self.val, np.r_[given, trainable])
        is_whole = np.array_equal(np.r_[self.train[train < 0], self.val[val < 0]], self.gone)
        has_others = not np.isin(np.r_[given, trainable], np.r_[self.train, self.val, self.unused]).all()

        val = val[val >= 0]
        is_held = val >= len(given)
        images = replace(pool.train.select(val[is_held] - len(given)), name="val")
        if pool.val and not is_held.all():
            own = pool.val.select(val[~is_held])
            images = concatenated("val", {0: own, 1: images}) if len(images) else own
            images = images.select(np.argsort(np.argsort(is_held, kind="stable")))
        return Sides(pool.train.select(train[train >= 0]), images), is_whole, has_others

    def _known(self, pool: Pool, hashes: Hashes | None) -> np.ndarray:
        """The pool's hashes. A file that was mended or saved again stands for the lost one with its labels."""
        present, own = _all(pool, hashes or _hashes), np.r_[self.train, self.val, self.unused]
        lost, new = own[~np.isin(own, present)], np.flatnonzero(~np.isin(present, own))
        places = _places(present[new] >> 32, lost >> 32)
        if not hashes and (places >= 0).any():
            log.warning("This resume is not exact, since %d of the images have changed.", (places >= 0).sum())
            present[new[places >= 0]] = lost[places[places >= 0]]
        return present

    def has(self, train: Split, val: Split, hashes: Hashes) -> bool:
        return bool(
            (_places(hashes(train), self.train) >= 0).all() and (_places(hashes(val), self.val) >= 0).all()
        )

    def places(self, train: Split, val: Split) -> tuple[np.ndarray, np.ndarray]:
        """For images that it has, their places in the same split here."""
        return _places(_hashes(train), self.train), _places(_hashes(val), self.val)

    def continued(self, train: Split, val: Split, pool: Pool, hashes: Hashes | None = None) -> Self:
        """After a start with what `sides_in` found. Each image keeps its place, and gets today's hash."""
        now, sides, gone = self.of(train, val, pool), {}, []
        for name, split in (("train", train), ("val", val)):
            sides[name] = getattr(self, name).copy()
            own = (hashes or _hashes)(split)
            places = _places(own, sides[name])
            free = np.delete(np.arange(len(sides[name])), places[places >= 0])
            places[places < 0] = free[
                _places(own[places < 0] >> 32, sides[name][free] >> 32)
            ]  # changed files
            sides[name][places] = getattr(now, name)
            gone.append(np.delete(sides[name], places))
        return replace(now, **sides, unused=np.union1d(self.unused, now.unused), gone=np.concatenate(gone))


def _all(pool: Pool, hashes: Hashes) -> np.ndarray:
    return np.concatenate([hashes(split) for split in (pool.val, pool.train) if split])


def _places(hashes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """-1 for one that is not there."""
    free: dict[int, deque[int]] = defaultdict(deque)  # copies hash alike
    for place, value in enumerate(among.tolist()):
        free[value].append(place)
    return np.array([free[value].popleft() if free[value] else -1 for value in hashes.tolist()], np.int64)


def _hashes(split: Split) -> np.ndarray:
    """The labels' hash is the upper half, and the image's the lower."""
    labels = labelled_hashes(split, [b""] * len(split))
    return labels >> 32 << 32 | (identities_of(split).digests >> 32).astype(np.int64)


def labelled_hashes(split: Split, images: list[bytes]) -> np.ndarray:
    """(N,) int64: of each of `images`, which stand for the split's, with its size and labels."""
    classes = hashlib.sha256("\0".join(split.classes.names).encode("utf-8", "surrogatepass"))
    objects = np.column_stack([split.boxes, split.labels, split.crowd]).astype("<f4")
    digests = []
    for image, size in enumerate(split.sizes.astype("<f4")):
        digest = classes.copy()
        digest.update(images[image] + size.tobytes() + objects[split.rows(image)].tobytes())
        digests.append(digest.digest()[:8])
    return np.frombuffer(b"".join(digests), "<i8").copy()
