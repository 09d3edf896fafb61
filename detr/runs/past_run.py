"""A run as its folder tells of it: its config, with paths that hold from anywhere, and the images it trained on."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from detr.config import Config, load_config, read_config
from detr.config.schema import values_of
from detr.data.datasets import limited, training_pool
from detr.data.splitting.identifying import identities_of
from detr.errors import InputError, first_line
from detr.io.console import command, log, silenced
from detr.io.files import write_json
from detr.runs.folder import RunFolder
from detr.runs.older_runs import keys_by_name, sides_by_name
from detr.structures.identity import Identities, Lineage
from detr.structures.settings_schema import Schema, validated
from detr.structures.split import Split

_INSIDE_THE_ROOT = [
    f"data.{split}_{what}" for split in ("train", "val") for what in ("annotations", "images")
]
_PATHS = ["train.init_from", "model.backbone.weights", "model.backbone.context_weights"]


class _Record(Schema):
    """`run.json`. Runs of the first release have none."""

    started_in: str | None = None
    processes: int = 1  # on one machine
    trained_on: list[str] | None = None  # only where the weights have no lineage
    tracker_runs: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it


@dataclass(frozen=True)
class PastRun:
    folder: RunFolder

    @classmethod
    def of(cls, model: object) -> Self | None:
        """The run whose folder, weights or checkpoint `model` names, if it names such."""
        if not isinstance(model, str | Path):
            return None
        path = Path(model).expanduser()
        if os.path.isfile(path) and path.parent.name == "checkpoints":  # noqa: PTH113 - a URL may be too long a name
            path = path.parent
        if path.name in ("checkpoints", "best.safetensors", "last.safetensors"):
            path = path.parent
        return cls(RunFolder(path)) if os.path.isfile(RunFolder(path).config) else None  # noqa: PTH113

    @property
    def processes(self) -> int:
        return self._record.processes

    def config(self) -> Config:
        """Its relative paths were meant from where it was started, which need not be here."""
        config = read_config(self.folder.config)
        values = values_of(config)
        starts = [start for start in (self._start_by(config), self._record.started_in) if start]

        def found(text: str) -> str:
            there = (Path(start, Path(text).expanduser()) for start in starts)
            path = next(filter(os.path.exists, there), None)
            return text if path is None or (Path(text).exists() and path.samefile(text)) else str(path)

        roots = list(map(found, config.data.roots))
        root = Path(roots[0]).expanduser()
        beside = [key for key in _INSIDE_THE_ROOT if values[key] and not (root / values[key]).exists()]
        paths = {key: found(values[key]) for key in (*_PATHS, *beside) if values[key]}
        return load_config(config, {"data.root": roots if len(roots) > 1 else roots[0], **paths})

    def lineage_among(self, splits: Sequence[Split], unseen: Identities | None = None) -> Lineage:
        """For a run whose weights have none: as far as it has trained on these images, or on its own that remain."""
        keys = self._record.trained_on
        with suppress(InputError), silenced():  # its data may be gone
            data = self.config().data
            pool = training_pool(data)
            splits = [*splits, pool.train]
            keys = keys or keys_by_name(limited(sides_by_name(pool, data).train, data.train_limit))
        known = set(keys or ()) - {""}
        seen = [
            split.select(np.flatnonzero([key in known for key in keys_by_name(split)])) for split in splits
        ]
        trained = Identities.join([identities_of(split) for split in seen])
        return Lineage().after_run(trained, trained[:0], unseen)

    def _start_by(self, config: Config) -> Path | None:
        """Where the run would have been started for `train.output_dir` to lead here. It moves with a project."""
        steps, here = Path(config.train.output_dir or "").parts, self.folder.path.resolve()
        return (
            here.parents[len(steps) - 1]
            if 0 < len(steps) < len(here.parts) and here.parts[-len(steps) :] == steps
            else None
        )

    @cached_property
    def _record(self) -> _Record:
        path = self.folder.record
        try:
            return (
                validated(_Record, json.loads(path.read_text(encoding="utf-8")))
                if path.is_file()
                else _Record()
            )
        except ValueError as error:
            log.warning("%s is damaged (%s), and is passed over.", path, first_line(error))
            return _Record()


def write_record(folder: RunFolder, resumed: RunFolder | None) -> dict[str, str]:
    """Returns the trackers' ids for the run, which it keeps only in its own folder."""
    earlier = PastRun(resumed)._record if resumed else _Record()
    record = _Record(
        started_in=str(Path.cwd()),
        processes=int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
        trained_on=earlier.trained_on,
        tracker_runs=earlier.tracker_runs if resumed == folder else {},
    )
    write_json(folder.record, record.model_dump(), indent=None)
    return record.tracker_runs


def record_tracker_runs(folder: RunFolder, ids: dict[str, str]) -> None:
    if ids:
        write_json(folder.record, PastRun(folder)._record.model_dump() | {"tracker_runs": ids}, indent=None)


def own_code(config: Config) -> dict[str, str]:
    """The keys that import the user's code, as they are written on a command line."""
    named = {
        "data.transforms": f"[{','.join(config.data.transforms)}]" if config.data.transforms else "",
        "data.collate": config.data.collate if set(config.data.collate) & set(".:") else "",
        "model.backbone.name": config.model.backbone.name if ":" in config.model.backbone.name else "",
    }
    return {key: text for key, text in named.items() if text}


def resume_command(folder: RunFolder, config: Config, *overrides: str) -> str:
    return command(
        "detr",
        "resume",
        folder.path,
        *(f"{key}={text}" for key, text in own_code(config).items()),
        *overrides,
    )
