"""Runs whose weights have no lineage knew an image by its name. This finds their images again."""

import hashlib
from contextlib import suppress
from dataclasses import replace

import numpy as np

from detr.config import DataConfig
from detr.data.splitting.pool import Pool, Sides
from detr.structures.split import Split

_HASHED_BYTES = 4096


def sides_by_name(pool: Pool, config: DataConfig) -> Sides:
    """What such a run trained and validated on."""
    sides = pool.divide_by_name()
    return (
        sides
        if config.keep_empty
        else replace(sides, train=sides.train.select(np.flatnonzero(sides.train.box_counts())))
    )


def hashes_by_name(split: Split) -> np.ndarray:
    """Those of their rosters."""
    from detr.runs.roster import labelled_hashes  # which imports torch

    return labelled_hashes(split, [_encoded(split.path(image).name) + b"\0" for image in range(len(split))])


def fingerprint(split: Split) -> str:
    """What their checkpoints have under `data`."""
    digest = hashlib.sha256()
    for text in (*split.classes.names, *(split.path(image).name for image in range(len(split)))):
        digest.update(_encoded(text) + b"\0")
    for array in (split.sizes, split.offsets, split.boxes, split.labels, split.crowd):
        digest.update(np.ascontiguousarray(array, "<f4").tobytes())
    return digest.hexdigest()


def keys_by_name(split: Split) -> list[str]:
    """What their run.json has under `trained_on`; empty for an image that is no file."""
    keys = [""] * len(split)
    for image in range(len(split)):
        path = split.path(image)
        with suppress(OSError), path.open("rb") as file:
            start = _encoded(f"{path.name} {path.stat().st_size} ") + file.read(_HASHED_BYTES)
            keys[image] = hashlib.sha256(start).hexdigest()[:16]
    return keys


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
