"""Runs whose weights have no lineage knew an image by its name. This finds their images again."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from detr.config import DataConfig
from detr.data.datasets import limited, training_pool
from detr.data.splitting.identifying import identities_of
from detr.data.splitting.pool import Pool, Sides
from detr.errors import InputError
from detr.io.events import log, silenced
from detr.runs.folder import RunFolder
from detr.runs.roster import Roster, labelled_hashes
from detr.structures.classes import Classes
from detr.structures.identity import Identities, Lineage
from detr.structures.split import Split

_HASHED_BYTES = 4096


@dataclass(frozen=True)
class NamedImages:
    """What such a run's checkpoint says of them."""

    roster: Roster | None  # the first release has none
    fingerprints: list[str] | None  # of its two splits
    classes: Classes
    has_pseudo_labels: bool  # which go by an image's place
    skipped_unreadable: bool

    def sides_in(self, pool: Pool, config: DataConfig) -> tuple[Sides, bool, bool]:
        """As `Roster.sides_in`."""
        if self.roster is None:  # only the circumstances tell
            sides, newly_skips = (
                sides_by_name(pool, config),
                config.skip_unreadable and not self.skipped_unreadable,
            )
            may_lack_some = newly_skips and pool.train.classes == self.classes and not self.has_pseudo_labels
            return sides, self._are_all(sides), not (self._are_all(sides) or may_lack_some)
        sides, is_whole, has_others = self.roster.sides_in(pool, hashes_by_name)
        # Its roster does not tell which images the run left out, so those look like new ones.
        if (is_whole := is_whole or self._are_all(sides)) or not has_others:
            return sides, is_whole, False
        named = self._with_labels_read_anew(self.roster, pool, config)
        return named or sides, True, named is None

    def roster_of(self, train: Split, val: Split, pool: Pool) -> Roster:
        if self.roster and self.roster.has(train, val, hashes_by_name):
            return self.roster.continued(train, val, pool, hashes_by_name)
        return Roster.of(train, val, pool)

    def _are_all(self, sides: Sides) -> bool:
        return self.fingerprints == [fingerprint(sides.train), fingerprint(sides.val)]

    def _with_labels_read_anew(self, roster: Roster, pool: Pool, config: DataConfig) -> Sides | None:
        """Its release misread some labels, and kept some images that are now left out. The run still goes on."""
        sides = sides_by_name(pool, config)
        counts = len(sides.train), len(sides.val)
        # A border that has moved must not let in a training image.
        leaks = np.isin(hashes_by_name(sides.val), roster.train).any()
        has_lost_some = sum(counts) < sum(roster.counts) and not (self.has_pseudo_labels or leaks)
        if not (counts == roster.counts or has_lost_some) or set(pool.train.classes.names) - set(
            self.classes.names
        ):
            return None
        log.warning("This resume is not exact, since the labels are not those that the run read.")
        return sides


def lineage_among(run: RunFolder, splits: Sequence[Split], unseen: Identities | None = None) -> Lineage:
    """As far as the run has trained on these images, or on its own that remain."""
    keys = run.read_record().trained_on
    with suppress(InputError), silenced():  # its data may be gone
        data = run.read_config().data
        pool = training_pool(data)
        splits = [*splits, pool.train]
        keys = keys or keys_by_name(limited(sides_by_name(pool, data).train, data.train_limit))
    known = set(keys or ()) - {""}
    seen = [split.select(np.flatnonzero([key in known for key in keys_by_name(split)])) for split in splits]
    trained = Identities.join([identities_of(split) for split in seen])
    return Lineage().after_run(trained, trained[:0], unseen)


def lineage_of_source(path: str | None, classes: Classes, pool: Pool) -> Lineage | None:
    """For `train.init_from`. Without its folder, a model of this dataset's classes may well have trained on it."""
    if run := RunFolder.of(path):
        return lineage_among(run, [pool.train, *filter(None, [pool.val])])
    if pool.val is None and classes.names == pool.train.classes.names:
        sides = pool.divide_by_name()
        return Lineage().after_run(identities_of(sides.train), identities_of(sides.val))
    return None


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
