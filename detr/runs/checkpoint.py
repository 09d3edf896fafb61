"""A checkpoint: a weights file that also holds all that a run needs to go on. See docs/formats.md."""

import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from detr.config import Config, DataConfig, load_config
from detr.config.schema import stated_values, values_of
from detr.data.splitting.pool import Pool, Sides
from detr.errors import InputError
from detr.io.events import log
from detr.runs.older_runs import NamedImages
from detr.runs.position import Position
from detr.runs.request import Request
from detr.runs.roster import Roster
from detr.structures.migrations import current_training
from detr.structures.settings_schema import Schema, validated
from detr.structures.split import Split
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
    r"data\.(root|unlabelled|format|(train|val)_(annotations|images)|skip_unreadable|val_tiles|workers|start_method)"
    r"|model\.backbone\.(pretrained|weights|context_weights)"
    r"|train\.(output_dir|max_steps|max_minutes|patience|timeout_minutes|resume|init_from|init_mode)"
    r"|train\.(keep_classes|teacher_images|checkpoint_every|checkpoint_minutes|keep_checkpoints|eval_every|log_every|trackers)"
    r"|train\.eval_precision"
)
# A plan may replace these even where the user has set them.
_REPLACED = re.compile(r"model\..*|train\.(auto|minutes|latency_ms|output_dir)")
_REMEDY = "Repeat the first command, or start a new run from these weights with train.init_from."


class _Header(Schema):
    position: dict[str, Any]
    asked: dict[str, Any]
    used: dict[str, Any]
    processes: int
    data: list[str] | None = None  # only where the roster goes by names, or is lacking
    meter: list[str]


class Checkpoint:
    """A sound checkpoint on disk."""

    def __init__(self, path: Path) -> None:
        header = read_header(path)
        if TRAINING not in header:
            raise InputError(
                f"{path} holds weights alone. Resume from a file in checkpoints/, or fine-tune with train.init_from."
            )
        try:
            self._saved = validated(_Header, current_training(header[TRAINING]))
            self.position = TypeAdapter(Position).validate_python(self._saved.position)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise damaged_header(path, error) from error
        verify(path, training=True)
        self.path, self.classes, self.meter_names = path, read_settings(path).classes, self._saved.meter
        self.asked = values_of(Config()) | self._saved.asked
        self.used = values_of(Config()) | self._saved.used

    def tensors(self, part: str) -> dict[str, Tensor]:
        """The state dict of one of the parts that `save_checkpoint` was given."""
        return read_tensors(self.path, f"{TRAINING}/{part}/")

    def sides_in(self, pool: Pool, config: DataConfig) -> Sides:
        """The images that the run began with, each on its side. The pool may lack some, and nothing else."""
        older = self._named_images()
        sides, is_whole, has_changed = (
            older.sides_in(pool, config) if older else self._roster().sides_in(pool)
        )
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
        older = self._named_images()
        return older.roster_of(train, val, pool) if older else self._roster().continued(train, val, pool)

    def _roster(self) -> Roster:
        return Roster.restored(self.tensors("roster"))

    def _named_images(self) -> NamedImages | None:
        roster = self._roster() if self.tensors("roster") else None
        if roster and self._saved.data is None:
            return None
        has_pseudo_labels, skipped = bool(self.tensors("old_classes")), self.used["data.skip_unreadable"]
        return NamedImages(roster, self._saved.data, self.classes, has_pseudo_labels, skipped)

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
