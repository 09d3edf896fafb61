"""A checkpoint: a weights file that also holds all that a run needs to go on. See docs/formats.md."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from pydantic import Field, TypeAdapter
from torch import Tensor

from detr.config import Config, DataConfig, load_config
from detr.config.schema import stated_values, values_of
from detr.data.splitting.pool import Pool, Sides
from detr.errors import InputError
from detr.io.console import log
from detr.runs.older_runs import fingerprint, hashes_by_name, sides_by_name
from detr.runs.position import Position
from detr.runs.request import Request
from detr.runs.roster import Roster
from detr.structures.settings_schema import Schema, validated
from detr.structures.split import Split
from detr.weights import TrainedModel, save_weights
from detr.weights.file import (
    TRAINING,
    damaged_header,
    read_header,
    read_settings,
    read_tensors,
    verify,
)

# These change when a run stops, what it reports and where its files are, but not its weights.
_HARMLESS = re.compile(
    r"data\.(root|format|(train|val)_(annotations|images)|skip_unreadable|val_tiles|workers|start_method)"
    r"|model\.backbone\.(pretrained|weights|context_weights)"
    r"|train\.(output_dir|max_steps|max_minutes|patience|timeout_minutes|resume|init_from|init_mode)"
    r"|train\.(keep_classes|teacher_images|checkpoint_every|checkpoint_minutes|keep_checkpoints|eval_every|log_every|trackers)"
    r"|train\.eval_precision"
)
# A plan may replace these even where the user has set them.
_REPLACED = re.compile(r"model\..*|train\.(auto|minutes|latency_ms|output_dir)")
_BEFORE_THEIR_KEYS = {"data.contrast": "fixed"}
_REMEDY = "Repeat the first command, or start a new run from these weights with train.init_from."


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Tensor]: ...


class _Header(Schema):
    position: dict[str, Any]
    asked: dict[str, Any]
    used: dict[str, Any]
    processes: int
    data: list[str] | None = None  # only where the roster goes by names, or is lacking
    # The default is what files without this entry measured.
    meter: list[str] = Field(["loss_class", "loss_l1", "loss_giou", "gradient_norm"])


def provenance(
    request: Request, config: Config, processes: int, resumed: "Checkpoint | None"
) -> dict[str, Any]:
    """What a later run is compared with: the settings as asked for and as planned."""
    asked, used = values_of(request.config), values_of(config)
    if resumed:  # so that the first command still resumes the run, after `detr resume` has spelled all out
        asked |= {name: resumed.asked[name] for name in asked if used[name] == resumed.used[name]}
    return {"asked": asked, "used": used, "processes": processes}


def save_checkpoint(
    path: Path,
    model: TrainedModel,
    *,
    position: Position,
    parts: Mapping[str, Stateful],
    header: Mapping[str, Any],
    statistics: Mapping[str, Tensor],
) -> None:
    """`statistics` are the batch norms' at `position`, if a step in progress has changed them."""
    tensors = {
        f"{name}/{key}": value for name, part in parts.items() for key, value in part.state_dict().items()
    }
    save_weights(model, path, ({"position": asdict(position), **header}, tensors), statistics)


class Checkpoint:
    """A sound checkpoint on disk."""

    def __init__(self, path: Path) -> None:
        header = read_header(path)
        if TRAINING not in header:
            raise InputError(
                f"{path} holds weights alone. Resume from a file in checkpoints/, or fine-tune with train.init_from."
            )
        try:
            self._saved = validated(_Header, header[TRAINING])
            self.position = TypeAdapter(Position).validate_python(self._saved.position)
        except ValueError as error:
            raise damaged_header(path, error) from error
        verify(path, training=True)
        self.path, self.classes, self.meter_names = path, read_settings(path).classes, self._saved.meter
        # A key that was added after the checkpoint's release had its default, with a few exceptions.
        self.asked = values_of(Config()) | self._saved.asked
        self.used = values_of(Config()) | _BEFORE_THEIR_KEYS | self._saved.used

    def tensors(self, part: str) -> dict[str, Tensor]:
        """The state dict of one of the parts that `save_checkpoint` was given."""
        return read_tensors(self.path, f"{TRAINING}/{part}/")

    def sides_in(self, pool: Pool, config: DataConfig) -> Sides:
        """The images that the run began with, each on its side. The pool may lack some, and nothing else."""
        roster, fingerprints = self._roster(), self._saved.data
        if roster:
            sides, is_whole, has_others = roster.sides_in(pool, hashes_by_name if fingerprints else None)
            is_whole |= fingerprints is not None and fingerprints == [
                fingerprint(sides.train),
                fingerprint(sides.val),
            ]
            # An older roster does not tell which images the run left out, so those look like new ones.
            has_changed = has_others and not (fingerprints and is_whole)
            if has_changed and fingerprints and (named := self._with_labels_read_anew(pool, config, roster)):
                return named
        else:  # only the circumstances tell; and pseudo-labels would land on other images
            sides = sides_by_name(pool, config)
            is_whole = fingerprints == [fingerprint(sides.train), fingerprint(sides.val)]
            same_classes = pool.train.classes == self.classes and not self.tensors("old_classes")
            newly_skips = config.skip_unreadable and not self.used["data.skip_unreadable"]
            has_changed = not (is_whole or (same_classes and newly_skips))
        if has_changed:
            raise InputError(
                f"The images, boxes or classes are not those that {self.path} was trained on. {_REMEDY}"
            )
        if not is_whole and not config.skip_unreadable:
            raise InputError(
                f"Some images that {self.path} was trained with are gone. Restore them, or set "
                "data.skip_unreadable=true to go on without."
            )
        for split in (sides.train, sides.val):
            if not len(split):
                raise InputError(
                    f"None of the run's {split.name} images is left. Restore them, or start a new run."
                )
        if not is_whole:
            log.warning("This resume is not exact, since it goes on with other images left out than before.")
        return sides

    def roster_of(self, train: Split, val: Split, pool: Pool) -> Roster:
        """For later checkpoints, given what `sides_in` found. Images that are gone keep their places."""
        roster = self._roster()
        if roster is None or (self._saved.data and not roster.has(train, val, hashes_by_name)):
            return Roster.of(train, val, pool)
        return roster.continued(train, val, pool, hashes_by_name if self._saved.data else None)

    def _with_labels_read_anew(self, pool: Pool, config: DataConfig, roster: Roster) -> Sides | None:
        """An older release misread some labels, and kept some images that are now left out. Its runs still go on."""
        sides, names = sides_by_name(pool, config), set(self.classes.names)
        counts, is_known = (
            (len(sides.train), len(sides.val)),
            np.isin(hashes_by_name(sides.val), roster.train),
        )
        # Pseudo-labels go by an image's place, and a border that has moved must not let in a training image.
        has_lost_some = sum(counts) < sum(roster.counts) and not (
            self.tensors("old_classes") or is_known.any()
        )
        if not (counts == roster.counts or has_lost_some) or not names.issuperset(pool.train.classes.names):
            return None
        log.warning("This resume is not exact, since the labels are not those that the run read.")
        return sides

    def _roster(self) -> Roster | None:
        return Roster.restored(self.tensors("roster"))

    def continued_config(self, request: Request, processes: int) -> Config:
        """The request's config, in which whatever it leaves open is filled in as it was for the first start.

        Another model is refused, and other changes are reported.
        """
        asked, used = self.asked, self.used
        now = values_of(request.config)
        # An override counts even if it equals the config's own value, for which the first start chose another.
        insisted = {name for name in request.overridden if not _REPLACED.fullmatch(name)}
        # An older run had a fixed default where today's is auto.
        chosen = {name for name in now if asked[name] == "auto"} | (
            now.keys() - stated_values(request.config).keys()
        )
        left_open = {
            name: used[name]
            for name, value in now.items()
            if (value == asked[name] and name not in insisted) or (value == "auto" and name in chosen)
        }
        # The clock may have changed config.yaml since this checkpoint.
        course, earlier = now["train.course"], used["train.course"]
        if earlier and course != earlier and course[: len(earlier)] == earlier:
            left_open |= {name: used[name] for name in {"train.course", "train.epochs"} - insisted}
        changes = {
            name: f"{name}={value} in place of {used[name]}"
            for name, value in now.items()
            if name not in left_open and value != used[name] and not _HARMLESS.fullmatch(name)
        }
        if model := [
            text for name, text in changes.items() if re.match(r"model\.(?!kernels)|train\.latency_ms", name)
        ]:
            raise InputError(f"The model is not that of {self.path}: {'; '.join(model)}. {_REMEDY}")
        inexact = list(changes.values())
        if self._saved.processes != processes:
            inexact.append(f"{processes} processes in place of {self._saved.processes}")
        if inexact:
            log.warning("This resume is not exact, since the run had other settings: %s.", "; ".join(inexact))
        return load_config(request.config, left_open)
