"""A checkpoint: a weights file that also holds all that a run needs to go on. See docs/formats.md."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from pydantic import Field, TypeAdapter
from torch import Tensor

from detr.checkpoints import TrainedModel, save_weights
from detr.checkpoints.weights import (
    TRAINING,
    damaged_header,
    read_header,
    read_settings,
    read_tensors,
    verify,
)
from detr.config import Config, load_config
from detr.config.schema import values_of
from detr.console import log
from detr.errors import InputError
from detr.structures.settings_schema import Schema, validated
from detr.structures.split import Split
from detr.training.position import Position
from detr.training.request import Request
from detr.training.roster import Roster

# These change when a run stops, what it reports and where its files are, but not its weights.
_HARMLESS = re.compile(
    r"data\.(root|format|(train|val)_(annotations|images)|skip_unreadable|workers|start_method)"
    r"|model\.backbone\.(pretrained|weights|context_weights)"
    r"|train\.(output_dir|max_steps|max_minutes|patience|timeout_minutes|resume|init_from|init_mode)"
    r"|train\.(keep_classes|checkpoint_every|checkpoint_minutes|keep_checkpoints|eval_every|log_every|trackers)"
    r"|train\.eval_precision"
)
# A plan may replace these even where the user has set them.
_REPLACED = re.compile(r"model\..*|train\.(auto|minutes|output_dir)")
_BEFORE_THEIR_KEYS = {"data.contrast": "fixed"}
_REMEDY = "Repeat the first command, or start a new run from these weights with train.init_from."


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Tensor]: ...


class _Header(Schema):
    position: dict[str, Any]
    asked: dict[str, Any]
    used: dict[str, Any]
    processes: int
    data: list[str]
    # The default is what files without this entry measured.
    meter: list[str] = Field(["loss_class", "loss_l1", "loss_giou", "gradient_norm"])


def provenance(
    request: Request, config: Config, processes: int, resumed: "Checkpoint | None"
) -> dict[str, Any]:
    """What a later run is compared with: the settings as asked for and as planned, and the data."""
    asked, used = values_of(request.config), values_of(config)
    if resumed:  # so that the first command still resumes the run, after `detr resume` has spelled all out
        asked |= {name: resumed.asked[name] for name in asked if used[name] == resumed.used[name]}
    return {"asked": asked, "used": used, "processes": processes, "data": _fingerprints(request)}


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

    def roster_for(self, request: Request, now: Roster) -> Roster:
        """The images that the run began with. `now` is of the request's, which may lack some, and nothing else."""
        first = Roster.restored(self.tensors("roster"))
        if self._saved.data == _fingerprints(request):
            return first or now
        if first:
            only_lacks = first.includes(now)
        else:  # without a roster, only the circumstances tell; and pseudo-labels would land on other images
            same_classes = request.train.classes == self.classes and not self.tensors("old_classes")
            only_lacks = (
                same_classes and request.config.data.skip_unreadable and not self.used["data.skip_unreadable"]
            )
        if not only_lacks:
            raise InputError(
                f"The images, boxes or classes are not those that {self.path} was trained on. {_REMEDY}"
            )
        if not request.config.data.skip_unreadable:
            raise InputError(
                f"Some images that {self.path} was trained with are gone. Restore them, or set "
                "data.skip_unreadable=true to go on without."
            )
        log.warning("This resume is not exact, since it goes on with other images left out than before.")
        return first or now

    def continued_config(self, request: Request, processes: int) -> Config:
        """The request's config, in which whatever it leaves open is filled in as it was for the first start.

        Another model is refused, and other changes are reported.
        """
        asked, used = self.asked, self.used
        now = values_of(request.config)
        # An override counts even if it equals the config's own value, for which the first start chose another.
        insisted = {name for name in request.overridden if not _REPLACED.fullmatch(name)}
        left_open = {
            name: used[name]
            for name, value in now.items()
            if value == asked[name] and (name not in insisted or value == "auto")
        }
        changes = {
            name: f"{name}={value} in place of {used[name]}"
            for name, value in now.items()
            if name not in left_open and value != used[name] and not _HARMLESS.fullmatch(name)
        }
        if model := [text for name, text in changes.items() if re.match(r"model\.(?!kernels)", name)]:
            raise InputError(f"The model is not that of {self.path}: {'; '.join(model)}. {_REMEDY}")
        inexact = list(changes.values())
        if self._saved.processes != processes:
            inexact.append(f"{processes} processes in place of {self._saved.processes}")
        if inexact:
            log.warning("This resume is not exact, since the run had other settings: %s.", "; ".join(inexact))
        return load_config(request.config, left_open)


def _fingerprints(request: Request) -> list[str]:
    return [_fingerprint(request.train), _fingerprint(request.val)]


def _fingerprint(split: Split) -> str:
    """The same wherever the dataset lies, and on any system."""
    digest = hashlib.sha256()
    for text in (*split.classes.names, *(split.path(image).name for image in range(len(split)))):
        digest.update(text.encode("utf-8", "surrogatepass") + b"\0")
    for array in (split.sizes, split.offsets, split.boxes, split.labels, split.crowd):
        digest.update(np.ascontiguousarray(array, "<f4").tobytes())
    return digest.hexdigest()
