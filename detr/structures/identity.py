"""What makes an image the same image, whatever it is called; and which images a model has met."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from detr.structures.instances import Instances

THUMBNAIL_SIDE = 16
_SKETCHES = 3  # for each image; a recompressed or resized copy nearly always keeps one
_DOUBTFUL = 4  # planes
_MOST_SKETCHED = 500_000  # images; the header of a weights file holds 100 MB
_AT_ONCE = 4096  # images, since their patterns take four times the memory of their thumbnails
_HASH, _HALF = np.dtype("<u8"), np.dtype("<u4")


@dataclass(frozen=True, eq=False)
class Identities(Instances):
    """Of N images. Weights files store hashes of these, so neither may change between releases."""

    digests: np.ndarray  # (N,) uint64: of the file's bytes, or the pixels of a picture from Python
    thumbnails: np.ndarray  # (N, 16, 16, 3) uint8; black if the image cannot be decoded

    def patterns(self) -> np.ndarray:
        """(N, 768) of length 1, or 0 for a flat picture. Those of unrelated pictures are about √2 apart.

        Broad shading is taken out, since any two landscapes have it in common.
        """
        from scipy.ndimage import gaussian_filter  # slow to import, and a worker has no use for it

        levels = self.thumbnails.astype(np.float32)
        levels -= gaussian_filter(levels, (0, 2, 2, 0))
        flat = levels.reshape(len(self), 3 * THUMBNAIL_SIDE**2)
        lengths = np.linalg.norm(flat, axis=1, keepdims=True)
        flat /= np.where(lengths > 1, lengths, np.inf)
        return flat

    def likeness(self, others: Self) -> np.ndarray:
        """(N,) the correlation of each pattern with the other's, in the best of its turns and mirror images."""
        views = (
            np.rot90(each, turns, (1, 2))
            for each in (self.thumbnails, self.thumbnails[:, ::-1])
            for turns in range(4)
        )
        theirs = others.patterns()
        return np.max([(replace(self, thumbnails=view).patterns() * theirs).sum(1) for view in views], 0)

    def sketches(self, doubtful: int = 0) -> np.ndarray:
        """(N, 3 × 2^doubtful) uint64: on which side of each of 64 fixed planes the pattern lies (SimHash).

        Each also comes with every other side of the `doubtful` nearest planes, which a copy may have crossed.
        """
        if len(self) > _AT_ONCE:
            starts = range(0, len(self), _AT_ONCE)
            return np.concatenate([self[start : start + _AT_ONCE].sketches(doubtful) for start in starts])
        heights = (self.patterns() @ _planes()).reshape(len(self), _SKETCHES, 64)
        sketches = np.packbits(heights > 0, axis=2, bitorder="little").view(_HASH)  # (N, 3, 1)
        for planes in np.moveaxis(np.abs(heights).argsort(2)[..., :doubtful], 2, 0):
            sketches = np.concatenate(
                [sketches, sketches ^ (np.uint64(1) << planes[..., None].astype(_HASH))], 2
            )
        return sketches.reshape(len(self), _SKETCHES * 2**doubtful)


@cache
def _planes() -> np.ndarray:
    """From a hash, since numpy's random numbers may change."""
    signs = (
        np.frombuffer(hashlib.shake_128(b"planes").digest(3 * THUMBNAIL_SIDE**2 * 64 * _SKETCHES), np.uint8)
        & 1
    )
    return (2 * signs.astype(np.float32) - 1).reshape(-1, 64 * _SKETCHES)


def _have_look_alikes(images: Identities, sketches: np.ndarray) -> np.ndarray:
    """(N,) bool: another of the images shares half a sketch, as a fixed camera's or a clip's do."""
    _, firsts, places = np.unique(images.digests, return_index=True, return_inverse=True)
    found = np.zeros(len(images), bool)
    for halves in sketches[firsts].view(_HALF).T:
        _, kinds, counts = np.unique(halves, return_inverse=True, return_counts=True)
        found |= counts[kinds][places] > 1
    return found


def _packed(*hashes: np.ndarray) -> bytes:
    """Without 0, the sketch of a flat picture."""
    return (
        np.setdiff1d(np.concatenate([each.ravel() for each in hashes]), _HASH.type(0)).astype(_HASH).tobytes()
    )


def digest_of(hashed: "hashlib._Hash") -> int:
    return int.from_bytes(hashed.digest()[:8], "little")


def hash_of(values: tuple) -> int:
    """Unlike `hash`, it is the same in every process."""
    return digest_of(hashlib.sha256(ascii(values).encode()))


@dataclass(frozen=True)
class Lineage:
    """Arrays of uint64, as bytes. No picture can be made from them."""

    trained: bytes = b""  # digests and sketches of what the model, and those that it started from, trained on
    validated: bytes = b""  # digests of its own run's validation images
    scenes: bytes = b""  # the sketches of training images that have look-alikes, and so prove no copy

    def __post_init__(self) -> None:
        if any(len(hashes) % _HASH.itemsize for hashes in vars(self).values()):
            raise ValueError("its lineage is cut short")

    def to_json(self) -> dict[str, str]:
        return {name: base64.b64encode(hashes).decode() for name, hashes in vars(self).items()}

    @classmethod
    def from_json(cls, header: Mapping[str, Any]) -> Self | None:
        """From a weights file's or an export's header, if that has one. Raises ValueError if it is damaged."""
        from detr.structures.settings_schema import LineageHeader, validated  # pydantic is slow to import

        stated = validated(LineageHeader, header).lineage
        return cls(**{name: base64.b64decode(text) for name, text in stated}) if stated else None

    def after_run(self, train: Identities, val: Identities, test: Identities | None = None) -> Self:
        """Of a model that starts from this one. No image of `val` or `test` is a copy of one of `train`."""
        sketched, unseen = train[:_MOST_SKETCHED], Identities.join([val, test or val[:0]])
        images = Identities.join([sketched, unseen])
        sketches = images.sketches()
        is_vague, own = _have_look_alikes(images, sketches)[: len(sketched)], sketches[: len(sketched)]
        is_vague |= np.isin(own, unseen.sketches(_DOUBTFUL)).any(1)
        return type(self)(
            trained=_packed(np.frombuffer(self.trained, _HASH), train.digests, own[~is_vague]),
            validated=_packed(val.digests),
            scenes=_packed(np.frombuffer(self.scenes, _HASH), own[is_vague]),
        )

    def trained_on(self, images: Identities) -> np.ndarray:
        """(N,) bool."""
        if not self.trained:
            return np.zeros(len(images), bool)
        hashes = np.c_[images.digests, images.sketches(_DOUBTFUL)]
        return np.isin(hashes, np.frombuffer(self.trained, _HASH)).sum(1) > 0

    def resembles(self, images: Identities) -> np.ndarray:
        """(N,) bool: it has trained on an image much like this one, such as another frame of its clip."""
        if not self.trained:
            return np.zeros(len(images), bool)
        return (
            np.isin(images.sketches().view(_HALF), np.frombuffer(self.trained + self.scenes, _HALF)).sum(1)
            > 0
        )

    def validated_on(self, images: Identities) -> np.ndarray:
        """(N,) bool."""
        return np.isin(images.digests, np.frombuffer(self.validated, _HASH))

    def validates_among(self, *images: Identities) -> bool:
        """Whether these hold most of the run's validation images, and so are its dataset."""
        own = np.frombuffer(self.validated, _HASH)
        return 2 * np.isin(own, np.concatenate([each.digests for each in images])).sum() > len(own)
