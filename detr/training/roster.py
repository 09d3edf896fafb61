"""The images that a run began with, so that a resume can tell some that are gone from other data."""

import hashlib
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from detr.structures.split import Split


@dataclass(frozen=True)
class Roster:
    """For each image, a hash of its name, its size and its labels."""

    train: np.ndarray
    val: np.ndarray

    @classmethod
    def of(cls, train: Split, val: Split) -> Self:
        return cls(train=_hashes(train), val=_hashes(val))

    @classmethod
    def restored(cls, tensors: dict[str, Tensor]) -> Self | None:
        """Checkpoints of the first release have none."""
        return cls(**{name: tensor.numpy() for name, tensor in tensors.items()}) if tensors else None

    def state_dict(self) -> dict[str, Tensor]:
        return {"train": torch.from_numpy(self.train), "val": torch.from_numpy(self.val.copy())}

    def includes(self, other: "Roster") -> bool:
        """On either side, since the border of a held-out part moves when an image goes."""
        return bool(np.isin(np.r_[other.train, other.val], np.r_[self.train, self.val]).all())

    def places(self, other: "Roster") -> tuple[np.ndarray, np.ndarray]:
        """For its training and its validation images, their places in the same split here, or -1."""
        return _places(other.train, self.train), _places(other.val, self.val)


def _places(hashes: np.ndarray, among: np.ndarray) -> np.ndarray:
    free: dict[int, deque[int]] = defaultdict(deque)  # namesakes in different folders can hash alike
    for place, value in enumerate(among.tolist()):
        free[value].append(place)
    return np.array([free[value].popleft() if free[value] else -1 for value in hashes.tolist()], np.int64)


def _hashes(split: Split) -> np.ndarray:
    classes = hashlib.sha256("\0".join(split.classes.names).encode("utf-8", "surrogatepass"))
    objects = np.column_stack([split.boxes, split.labels, split.crowd]).astype("<f4")
    digests = []
    for image, size in enumerate(split.sizes.astype("<f4")):
        digest = classes.copy()
        digest.update(split.path(image).name.encode("utf-8", "surrogatepass") + b"\0")
        digest.update(size.tobytes() + objects[split.rows(image)].tobytes())
        digests.append(digest.digest()[:8])
    return np.frombuffer(b"".join(digests), "<i8").copy()
