"""Finding an image again: under another name, in another format, compressed anew, resized or augmented."""

from contextlib import suppress

import numpy as np
from scipy.spatial import KDTree

from detr.data.splitting.identifying import identities_of, shrunk, source_name
from detr.errors import InputError
from detr.structures.identity import Identities
from detr.structures.split import Split

_COARSE_ERROR = 5  # levels, in a picture of 8×8
_CANDIDATES = 3
_AUGMENTED = 0.4  # the likeness that tells an augmented copy from another upload of the same name
_CELL = 4  # pixels; compression errs within such a square, and hardly in its mean
_FINE_ERROR = 0.12  # of the picture's range of levels


def originals(split: Split, among: Split | None = None) -> np.ndarray:
    """(N,) the image of `among` that each image is a copy of, or -1. By default, of those before it in `split`."""
    others = split if among is None else among
    own, theirs = identities_of(split), identities_of(others)
    if not len(own) or not len(theirs):
        return np.full(len(own), -1)
    ends = np.arange(len(own)) if among is None else np.full(len(own), len(theirs))
    first = {digest: image for image, digest in reversed(list(enumerate(theirs.digests.tolist())))}
    found = np.array([first.get(digest, len(theirs)) for digest in own.digests.tolist()])
    found[found >= ends] = -1

    if among is not None:  # within a split, augmented copies are meant
        sources = {source_name(file): image for image, file in enumerate(among.files)} | {None: -1}
        namesakes = np.array([sources.get(source_name(file), -1) for file in split.files])
        images = np.flatnonzero((namesakes >= 0) & (found < 0))
        images = images[own[images].likeness(theirs[namesakes[images]]) > _AUGMENTED]
        found[images] = namesakes[images]

    # Thumbnails only suggest a copy: to them, a fixed camera's scenes with small objects are all alike.
    _, nearest = KDTree(_coarse(theirs)).query(
        _coarse(own), _CANDIDATES, p=np.inf, distance_upper_bound=_COARSE_ERROR
    )
    for image, place in np.argwhere(nearest < ends[:, None]).tolist():
        if found[image] < 0 and _show_the_same(split, image, others, other := int(nearest[image, place])):
            found[image] = other
    return found


def _coarse(identities: Identities) -> np.ndarray:
    return (
        identities.thumbnails.reshape(-1, 8, 2, 8, 2, 3).mean((2, 4), np.float32).reshape(len(identities), -1)
    )


def _show_the_same(split: Split, image: int, others: Split, other: int) -> bool:
    size = (np.minimum(split.sizes[image], others.sizes[other]) // _CELL).clip(1)
    with suppress(InputError):
        ours, theirs = (
            shrunk(*each, size.tolist(), 2).astype(np.int16) for each in ((split, image), (others, other))
        )
        return bool(np.abs(ours - theirs).max() <= _FINE_ERROR * max(np.ptp(ours), np.ptp(theirs)))
    return False
