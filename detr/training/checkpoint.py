"""A checkpoint: a weights file that also holds all that a run needs to go on. See docs/formats.md."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from detr.checkpoints import TrainedModel, save_weights
from detr.checkpoints.weights import TRAINING, read_header, read_settings, read_tensors
from detr.config import Config, load_config
from detr.config.schema import values_of
from detr.console import log
from detr.errors import InputError
from detr.structures.split import Split
from detr.training.position import Position
from detr.training.request import Request

# These change when a run stops, what it reports and where its files are, but not its weights.
_HARMLESS = re.compile(
    r"data\.(root|format|(train|val)_(annotations|images)|workers|start_method)"
    r"|model\.backbone\.(pretrained|weights|context_weights)"
    r"|train\.(output_dir|max_steps|max_minutes|patience|timeout_minutes|resume|init_from|init_mode)"
    r"|train\.(keep_classes|checkpoint_every|keep_checkpoints|eval_every|log_every|trackers)"
)
# A plan may replace these even where the user has set them.
_REPLACED = re.compile(r"model\..*|train\.(auto|minutes|output_dir)")
_FIRST_METER_NAMES = ["loss_class", "loss_l1", "loss_giou", "gradient_norm"]  # of the files that do not say


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Tensor]: ...


def provenance(request: Request, config: Config, processes: int) -> dict[str, Any]:
    """What a later run is compared with: the settings as asked for and as planned, and the data."""
    return {
        "asked": values_of(request.config),
        "used": values_of(config),
        "processes": processes,
        "data": _fingerprints(request),
    }


def save_checkpoint(
    path: Path,
    model: TrainedModel,
    *,
    position: Position,
    parts: Mapping[str, Stateful],
    header: Mapping[str, Any],
) -> None:
    tensors = {
        f"{name}/{key}": value for name, part in parts.items() for key, value in part.state_dict().items()
    }
    save_weights(model, path, ({"position": asdict(position), **header}, tensors))


class Checkpoint:
    """A checkpoint on disk."""

    def __init__(self, path: Path) -> None:
        header = read_header(path)
        if TRAINING not in header:
            raise InputError(
                f"{path} holds weights alone. Resume from a file in checkpoints/, or fine-tune with train.init_from."
            )
        self.path, self._saved = path, header[TRAINING]
        self.classes = read_settings(path).classes
        self.position = Position(**self._saved["position"])
        self.meter_names: list[str] = self._saved.get("meter", _FIRST_METER_NAMES)

    def tensors(self, part: str) -> dict[str, Tensor]:
        """The state dict of one of the parts that `save_checkpoint` was given."""
        return read_tensors(self.path, f"{TRAINING}/{part}/")

    def continued_config(self, request: Request, processes: int) -> Config:
        """The request's config, in which whatever it leaves open is filled in as it was for the first start.

        Another model or dataset is refused, and other changes are reported.
        """
        remedy = "Repeat the first command, or start a new run from these weights with train.init_from."
        if self._saved["data"] != _fingerprints(request):
            raise InputError(
                f"The images, boxes or classes are not those that {self.path} was trained on. {remedy}"
            )
        # A key that was added after the checkpoint's release had its default.
        asked, used = (values_of(Config()) | self._saved[which] for which in ("asked", "used"))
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
            raise InputError(f"The model is not that of {self.path}: {'; '.join(model)}. {remedy}")
        inexact = list(changes.values())
        if self._saved["processes"] != processes:
            inexact.append(f"{processes} processes in place of {self._saved['processes']}")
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
