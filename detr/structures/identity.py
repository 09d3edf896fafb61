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
_SKETCHES = (
    3  # for each image; a JPEG that is saved again or resized keeps at least one of them, nearly always
)
_MOST_SKETCHED = 1_000_000  # images; the header of a weights file holds 100 MB
_AT_ONCE = 4096  # images, since their patterns take four times the memory of their thumbnails
_HASH = np.dtype("<u8")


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
        """(N,) the correlation of each pattern with the other's, or with its mirror image."""
        own, mirrored = self.patterns(), replace(self, thumbnails=self.thumbnails[:, :, ::-1]).patterns()
        return (np.stack([own, mirrored]) * others.patterns()).sum(2).max(0)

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


def _telling_sketches(images: Identities) -> np.ndarray:
    """(N, 3), with 0 for an image that shares half a sketch with another: a fixed camera's new scenes would too."""
    sketches = images.sketches()
    _, firsts, places = np.unique(images.digests, return_index=True, return_inverse=True)
    for halves in sketches[firsts].view("<u4").T:
        _, kinds, counts = np.unique(halves, return_inverse=True, return_counts=True)
        sketches[counts[kinds][places] > 1] = 0
    return sketches


def digest_of(hashed: "hashlib._Hash") -> int:
    return int.from_bytes(hashed.digest()[:8], "little")


@dataclass(frozen=True)
class Lineage:
    """Arrays of uint64, as bytes. No picture can be made from them."""

    trained: bytes = b""  # digests and sketches of what the model, and those that it started from, trained on
    validated: bytes = b""  # digests of its own run's validation images

    def __post_init__(self) -> None:
        if len(self.trained) % _HASH.itemsize or len(self.validated) % _HASH.itemsize:
            raise ValueError("its lineage is cut short")

    def to_json(self) -> dict[str, str]:
        return {name: base64.b64encode(hashes).decode() for name, hashes in vars(self).items()}

    @classmethod
    def from_json(cls, header: Mapping[str, Any]) -> Self | None:
        """From a weights file's or an export's header, if that has one. Raises ValueError if it is damaged."""
        from detr.structures.settings_schema import LineageHeader, validated  # pydantic is slow to import

        stated = validated(LineageHeader, header).lineage
        return cls(base64.b64decode(stated.trained), base64.b64decode(stated.validated)) if stated else None

    def after_run(self, train: Identities, val: Identities) -> Self:
        """Of a model that starts from this one."""
        hashes = [np.frombuffer(self.trained, _HASH), train.digests]
        if len(train) <= _MOST_SKETCHED:
            hashes.append(_telling_sketches(Identities.join([train, val]))[: len(train)].ravel())
        return type(self)(
            *(
                np.unique(each[each != 0]).astype(_HASH).tobytes()
                for each in (np.concatenate(hashes), val.digests)
            )
        )

    def trained_on(self, images: Identities) -> np.ndarray:
        """(N,) bool."""
        if not self.trained:
            return np.zeros(len(images), bool)
        trained = np.frombuffer(self.trained, _HASH)
        looks_so = np.isin(images.sketches(doubtful=4), trained).any(1) & ~self.validated_on(images)
        return np.isin(images.digests, trained) | looks_so

    def validated_on(self, images: Identities) -> np.ndarray:
        """(N,) bool."""
        return np.isin(images.digests, np.frombuffer(self.validated, _HASH))

    def validates_among(self, *images: Identities) -> bool:
        """Whether these hold most of the run's validation images, and so are its dataset."""
        own = np.frombuffer(self.validated, _HASH)
        return 2 * np.isin(own, np.concatenate([each.digests for each in images])).sum() > len(own)
