"""A checkpoint: a weights file that also holds all that a run needs to go on. See docs/formats.md."""

import hashlib
import re
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from detr.checkpoints import TrainedModel, save_weights
from detr.checkpoints.weights import TRAINING, load_weights, read_header, read_tensors
from detr.config import Config
from detr.config.schema import keys_of
from detr.console import log
from detr.errors import InputError
from detr.structures.split import Split
from detr.training.job import Job
from detr.training.start import adopt_architecture

# These change when a run stops, what it reports and where its files are, but not its weights.
_HARMLESS = re.compile(
    r"data\.(root|format|(train|val)_(annotations|images)|workers|start_method)"
    r"|model\.backbone\.(pretrained|weights)"
    r"|train\.(output_dir|max_steps|max_minutes|patience|timeout_minutes|resume|init_from|init_mode)"
    r"|train\.(keep_classes|checkpoint_every|keep_checkpoints|eval_every|log_every|trackers)"
)


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0  # optimizer steps taken
    epoch: int = 0  # the one in progress, from 0
    samples: int = 0  # used of that epoch
    evaluated: int = 0  # the step of the latest evaluation
    best_step: int = 0
    best: dict[str, float | None] = field(default_factory=dict)  # the figures at that step
    stale: int = 0  # evaluations since then
    skipped: int = 0  # steps in a row that were not finite


class Part(Protocol):
    def state_dict(self) -> dict[str, Tensor]: ...
    def load_state_dict(self, tensors: dict[str, Tensor]) -> None: ...


def origin(job: Job, config: Config, processes: int) -> dict[str, Any]:
    """What a later run is compared with: the settings as asked for and as filled in, and the data."""
    return {
        "asked": {key.name: key.value for key in keys_of(job.config)},
        "used": {key.name: key.value for key in keys_of(config)},
        "processes": processes,
        "data": [_fingerprint(job.train), _fingerprint(job.val)],
    }


def save_checkpoint(
    path: Path, model: TrainedModel, position: Position, parts: dict[str, Part], made_by: dict[str, Any]
) -> None:
    tensors = {
        f"{name}/{key}": value for name, part in parts.items() for key, value in part.state_dict().items()
    }
    save_weights(model, path, ({"position": asdict(position), **made_by}, tensors))


class Resumed:
    """A checkpoint that has been found to belong to this job."""

    def __init__(self, path: Path, job: Job, processes: int) -> None:
        self.path = path
        saved = read_header(path).get(TRAINING)
        if saved is None:
            raise InputError(
                f"{path} holds weights alone. Resume from a file in checkpoints/, or fine-tune with train.init_from."
            )
        self.position = Position(**saved["position"])
        changed = self._check(saved, job)
        if saved["processes"] != processes:
            changed.append(f"{processes} processes in place of {saved['processes']}")
        if changed:
            log.warning("This resume is not exact, since the run had other settings: %s.", "; ".join(changed))

        self.model = load_weights(path, job.config.model.backbone.name, job.config.model.kernels)
        adopted = job.config.train.init_mode == "architecture"
        self.config = adopt_architecture(job, self.model) if adopted else deepcopy(job.config)
        self.config.model = self.model.config
        if self.config.train.batch_size == "auto":
            self.config.train.batch_size = saved["used"]["train.batch_size"]
        sides = {"short_side": self.config.data.image_size, "long_side": self.config.data.long_side}
        self.model.preprocessing = replace(self.model.preprocessing, **sides)  # type: ignore[arg-type]

    def restore(self, parts: dict[str, Part]) -> None:
        tensors = read_tensors(self.path, training=True)
        for name, part in parts.items():
            prefix = f"{name}/"
            part.load_state_dict(
                {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            )

    def _check(self, saved: dict[str, Any], job: Job) -> list[str]:
        """The settings that differ. Another model or dataset is refused."""
        remedy = "Repeat the first command, or start a new run from these weights with train.init_from."
        if saved["data"] != [_fingerprint(job.train), _fingerprint(job.val)]:
            raise InputError(
                f"The images, boxes or classes are not those that {self.path} was trained on. {remedy}"
            )
        changed = [
            f"{key.name}={key.value} in place of {saved['used'][key.name]}"
            for key in keys_of(job.config)
            if not _HARMLESS.fullmatch(key.name)
            and key.name in saved["used"]  # a later release may have more keys
            and key.value not in (saved["asked"][key.name], saved["used"][key.name])
        ]
        if model := [
            text for text in changed if text.startswith("model.") and not text.startswith("model.kernels")
        ]:
            raise InputError(f"The model is not that of {self.path}: {'; '.join(model)}. {remedy}")
        return changed


def _fingerprint(split: Split) -> str:
    """The same wherever the dataset lies, and on any system."""
    digest = hashlib.sha256()
    for text in (*split.classes.names, *(split.path(image).name for image in range(len(split)))):
        digest.update(text.encode("utf-8", "surrogatepass") + b"\0")
    for array in (split.sizes, split.offsets, split.boxes, split.labels, split.crowd):
        digest.update(np.ascontiguousarray(array, "<f4").tobytes())
    return digest.hexdigest()
