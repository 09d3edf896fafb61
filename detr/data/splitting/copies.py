"""Finding an image again: under another name, in another format, compressed anew, resized or augmented.

A fixed camera's shots may differ by less than compression does, so among look-alikes the boxes must agree too.
"""

import re
from contextlib import suppress
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from detr.data.splitting.identifying import identities_of, shrunk, source_name
from detr.errors import InputError
from detr.structures.identity import Identities
from detr.structures.split import Split

_COARSE_ERROR = 5  # levels, in a picture of 8×8
_LOOK_ALIKES = 4  # so many images of one thumbnail are no longer an original and its copies
_CELL = 4  # pixels; compression errs within such a square, and hardly in its mean
_FINE_ERROR = 0.12  # of the picture's range of levels
_GRAIN_SIDE = 640  # pixels, at the most
_GRAIN_ERROR, _ROUNDING = 0.6, 1.5  # a share of the step between neighbouring pixels, and levels
_GREY = np.array([0.299, 0.587, 0.114], np.float32)  # JPEG keeps this finer than the colours
_BOX_ERROR = 0.005  # of the picture's sides
_ALIKE = 0.4  # the correlation of two patterns; that of unrelated pictures is about 0
_COMMON_NAME = re.compile(r"(images?|img|frame|photo|pic|download|dsc)?[\W\d_]*[a-z]{3,4}", re.IGNORECASE)


def originals(split: Split, among: Split | None = None, has_labels: bool = True) -> np.ndarray:
    """(N,) the image of `among` that each image is a copy of, or -1. By default, of those before it in `split`.

    Without labels to tell look-alikes apart, one that may be a copy counts as one.
    """
    others = split if among is None else among
    own, theirs = identities_of(split), identities_of(others)
    if not len(own) or not len(theirs):
        return np.full(len(own), -1)
    ends = np.arange(len(own)) if among is None else np.full(len(own), len(theirs))
    first = {digest: image for image, digest in reversed(list(enumerate(theirs.digests.tolist())))}
    found = np.array([first.get(digest, len(theirs)) for digest in own.digests.tolist()])
    found[found >= ends] = -1
    if among is not None:  # within a split, augmented copies are meant
        found = np.where(found < 0, _augmented(split, among, has_labels), found)

    _, nearest = KDTree(_coarse(theirs)).query(
        _coarse(own), _LOOK_ALIKES, p=np.inf, distance_upper_bound=_COARSE_ERROR
    )
    nearest[~own.thumbnails.any((1, 2, 3))] = len(theirs)  # which stands for none
    suitors = np.bincount(nearest.ravel(), minlength=len(theirs) + 1)
    for image, place in np.argwhere(nearest < ends[:, None]).tolist():
        other = int(nearest[image, place])
        is_one_of_many = has_labels and (suitors[other] >= _LOOK_ALIKES or nearest[image, -1] < len(theirs))
        if found[image] >= 0 or (is_one_of_many and not _have_the_same_boxes(split, image, others, other)):
            continue
        if _show_the_same(split, image, others, other):
            found[image] = other
    return found


def _augmented(split: Split, among: Split, has_labels: bool) -> np.ndarray:
    """By Roboflow's names. One such as image1 may stand for two uploads, so there the content must bear it out."""
    sources = {source_name(file): image for image, file in enumerate(among.files)} | {None: -1}
    found = np.array([sources.get(source_name(file), -1) for file in split.files])
    images, own, theirs = np.flatnonzero(found >= 0), identities_of(split), identities_of(among)
    if not len(images):
        return found
    strangers = theirs[(found[images] + len(theirs) // 2) % len(theirs)]
    all_look_alike = len(theirs) > 1 and np.median(own[images].likeness(strangers)) > _ALIKE
    for image, likeness in zip(images.tolist(), own[images].likeness(theirs[found[images]]), strict=True):
        if _COMMON_NAME.fullmatch(source_name(split.files[image]) or "") and not (
            _have_the_same_boxes(split, image, among, found[image], mirrored=True)
            if all_look_alike and has_labels
            else likeness > _ALIKE
        ):
            found[image] = -1
    return found


def _coarse(identities: Identities) -> np.ndarray:
    return (
        identities.thumbnails.reshape(-1, 8, 2, 8, 2, 3).mean((2, 4), np.float32).reshape(len(identities), -1)
    )


def _have_the_same_boxes(split: Split, image: int, others: Split, other: int, mirrored: bool = False) -> bool:
    """Two empty images have not."""
    ours, theirs = _centres(split, image), _centres(others, other)
    if not len(ours) or len(ours) != len(theirs):
        return False
    mirrors = product((1, -1) if mirrored else (1,), repeat=2)
    return any(KDTree(ours * signs).query(theirs, p=np.inf)[0].max() <= _BOX_ERROR for signs in mirrors)


def _centres(split: Split, image: int) -> np.ndarray:
    """(n, 2) from the picture's centre, as fractions of its sides."""
    boxes = split.boxes[split.rows(image)]
    return (boxes[:, :2] + boxes[:, 2:] / 2) / split.sizes[image, ::-1] - 0.5


def _show_the_same(split: Split, image: int, others: Split, other: int) -> bool:
    """No spot differs, as an object would; and the grain is the same, which in two shots it is not."""
    size = np.minimum(split.sizes[image], others.sizes[other])

    def both(side: float, detail: int) -> list[np.ndarray]:
        own = (size / side).astype(int).clip(1).tolist()
        return [shrunk(*each, own, detail).astype(np.int16) for each in ((split, image), (others, other))]

    with suppress(InputError):
        ours, theirs = both(_CELL, 2)
        if np.abs(ours - theirs).max() > _FINE_ERROR * max(np.ptp(ours), np.ptp(theirs)):
            return False
        ours, theirs = (each @ _GREY for each in both(max(1, size.max() / _GRAIN_SIDE), 2))
        grain = np.abs(ours - np.roll(ours, 1, 1)).mean()
        return bool(np.abs(ours - theirs).mean() <= _GRAIN_ERROR * grain + _ROUNDING)
    return False
