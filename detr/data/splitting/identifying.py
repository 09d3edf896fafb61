"""Reading each image once, for its identity."""

import hashlib
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock
from PIL import Image

from detr.data.formats.layout import stem_of
from detr.errors import InputError
from detr.io.events import track
from detr.io.files import cache_folder, make_folder, replacing
from detr.media.read_ahead import read_ahead
from detr.structures.identity import THUMBNAIL_SIDE, Identities, digest_of, hash_of
from detr.structures.split import Split

T = TypeVar("T")
_FETCHED_TWICE = 16
_CACHED_FROM = 200e6  # bytes of files; fewer are read in a second or two


def identified(split: Split) -> Split:
    if split.identities is not None:
        return split
    if split.pictures and _is_jittered(split):
        return replace(split, identities=_by_labels(split))
    stats = [] if split.pictures else list(map(_stat, split.files))
    if sum(size for size, _ in stats) >= _CACHED_FROM:
        with suppress(OSError, InputError):  # a home folder that cannot be written only costs time
            return replace(split, identities=_through_the_cache(split, stats))
    return replace(split, identities=_read(split, range(len(split))))


def identities_of(split: Split) -> Identities:
    identities = identified(split).identities
    assert identities is not None
    return identities


def shrunk(split: Split, image: int, size: Sequence[int], detail: int) -> np.ndarray:
    """(height, width, 3) uint8. A JPEG is decoded at no less than `detail` times that size."""
    picture, factor = split.reduced_picture(image, (split.sizes[image] / size).min() / detail)
    height, width = (split.sizes[image] / factor).tolist()  # a reduced JPEG ends in partial pixels
    return np.asarray(picture.resize((size[1], size[0]), Image.Resampling.BILINEAR, (0, 0, width, height)))


def source_name(file: str) -> str | None:
    """Roboflow calls every recoloured, turned or cropped copy of a picture SOURCE.rf.HASH."""
    source, mark, _ = stem_of(file).partition(".rf.")
    return source if mark else None


def on_threads(work: Callable[[int], T], images: Sequence[int], title: str) -> list[T]:
    # The decoder changes the warning filters, which threads could leave changed.
    with warnings.catch_warnings(action="ignore"):
        return list(track(read_ahead(work, images, min(8, os.cpu_count() or 1)), title, len(images)))


def _read(split: Split, images: Sequence[int]) -> Identities:
    # Whatever the run's rule is, so that an image has one thumbnail.
    read = on_threads(
        partial(_identity, replace(split, contrast="stretch")), images, f"Reading {split.name} images"
    )
    thumbnails = np.frombuffer(b"".join(pixels for _, pixels in read), np.uint8)
    return Identities(
        np.array([digest for digest, _ in read], np.uint64),
        thumbnails.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3),
    )


def _is_jittered(split: Split) -> bool:
    """A dataset from Python may change its colours at every fetch, and each process would then see other images."""
    first = range(min(len(split), _FETCHED_TWICE))
    return any(split.picture(image).tobytes() != split.picture(image).tobytes() for image in first)


def _by_labels(split: Split) -> Identities:
    digests = [
        hash_of((split.files[image], split.boxes[split.rows(image)].tolist())) for image in range(len(split))
    ]
    return Identities(
        np.array(digests, np.uint64), np.zeros((len(split), THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)
    )


def _identity(split: Split, image: int) -> tuple[int, bytes]:
    """A fault of the file is reported by whatever needs its pixels."""
    hashed, thumbnail = hashlib.sha256(os.fsencode(split.files[image])), bytes(3 * THUMBNAIL_SIDE**2)
    with suppress(OSError, InputError):
        if not split.pictures:
            with split.path(image).open("rb") as file:
                hashed = hashlib.file_digest(file, "sha256")
        thumbnail = shrunk(split, image, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), 4).tobytes()
        if split.pictures:  # stretched, a warm and a hot scene could be one
            pictures = (replace(split, contrast=rule).picture(image) for rule in ("stretch", "fixed"))
            hashed = hashlib.sha256(b"".join(picture.tobytes() for picture in pictures))
    return digest_of(hashed), thumbnail


def _through_the_cache(split: Split, stats: list[tuple[int, int]]) -> Identities:
    """One file for each folder of images. An image is read again if its length or its time has changed."""
    paths = [os.path.abspath(file) for file in split.files]  # noqa: PTH100
    stamps = np.array(
        [hash_of(each) for each in zip(paths, stats, split.upright.tolist(), strict=True)], np.uint64
    )
    home = cache_folder() / "identities"
    file = home / f"{hash_of((split.name, Path(min(paths)).parent)):016x}.npz"
    make_folder(home)
    with FileLock(f"{file}.lock"):  # a run's processes all ask at once
        known, identities = stamps[:0], _read(split, ())
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(file) as saved:
            known, identities = saved["stamps"], Identities(saved["digests"], saved["thumbnails"])
        new = np.flatnonzero(~np.isin(stamps, known))
        known = np.r_[known, stamps[new]]
        identities = Identities.join([identities, _read(split, new.tolist())])
        order = np.argsort(known)
        identities = identities[order[np.searchsorted(known[order], stamps)]]
        if len(new):
            with replacing(file) as unfinished:
                np.savez(unfinished, stamps=stamps, **identities.columns())
    return identities


def _stat(file: str) -> tuple[int, int]:
    with suppress(OSError):
        stat = Path(file).stat()
        return stat.st_size, stat.st_mtime_ns
    return 0, 0
