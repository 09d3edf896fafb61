"""A run's folder: its files, and what they tell of the run. `run.py` writes them."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from detr.config import Config, load_config, read_config
from detr.config.schema import values_of
from detr.errors import first_line
from detr.io.events import command, log
from detr.io.outputs import Kind
from detr.structures.settings_schema import Schema, validated

_RECORD, _LOG = Kind("a run's record", b'{"started_in": '), Kind("a run's log", b" INFO Run folder: ")
_CONFIG, _METRICS = (
    Kind("a run's config", b"  root:", b"\nmodel:", b"\ntrain:"),
    Kind("its metrics", b'{"step": '),
)
_INSIDE_THE_ROOT = [
    f"data.{split}_{what}" for split in ("train", "val") for what in ("annotations", "images")
]
_PATHS = ["train.init_from", "model.backbone.weights", "model.backbone.context_weights"]


class Record(Schema):
    """`run.json`. Runs of the first release have none."""

    started_in: str | None = None
    processes: int = 1  # on one machine
    trained_on: list[str] | None = None  # only where the weights have no lineage
    tracker_runs: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it


@dataclass(frozen=True)
class RunFolder:
    path: Path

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
        return cls(path) if os.path.isfile(cls(path).config) else None  # noqa: PTH113

    @property
    def best(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def last(self) -> Path:
        return self.path / "last.safetensors"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def record(self) -> Path:
        return self.path / "run.json"

    @property
    def curves(self) -> Path:
        return self.path / "curves.png"

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08}.safetensors"

    def checkpoints(self) -> list[Path]:
        """Oldest first. A file has such a name only once it is whole."""
        files = (self.path / "checkpoints").glob("step-*.safetensors")
        return sorted(file for file in files if re.fullmatch(r"step-\d{8}", file.stem))

    def holds_weights(self) -> bool:
        return bool(self.checkpoints()) or self.best.exists() or self.last.exists()

    def foreign_files(self) -> list[Path]:
        """Those that a run here would replace, and that no run here has written."""
        kinds = {self.config: _CONFIG, self.metrics: _METRICS, self.record: _RECORD}
        if not self.has_had_a_run():
            return list(filter(os.path.lexists, (*kinds, self.curves, self.log)))
        return [
            path
            for path, kind in kinds.items()
            if path.exists() and path.stat().st_size and not kind.describes(path)
        ]

    def has_had_a_run(self) -> bool:
        """However early that stopped."""
        return bool(self.checkpoints()) or _RECORD.describes(self.record) or _LOG.describes(self.log)

    def holds_a_run(self) -> bool:
        """False for what a run leaves that stopped before it recorded anything."""
        has_metrics = self.metrics.is_file() and self.metrics.stat().st_size > 0
        return self.holds_weights() or (has_metrics and self.has_had_a_run())

    def contents(self) -> dict[str, tuple[int, int]]:
        """Enough to tell that another run has trained here since."""
        files = filter(Path.exists, [*self.checkpoints(), self.best, self.last, self.metrics])
        return {
            file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.stat().st_size
        }

    def read_config(self) -> Config:
        """Its relative paths were meant from where it was started, which need not be here."""
        config = read_config(self.config)
        values = values_of(config)
        starts = [start for start in (self._start_by(config), self.read_record().started_in) if start]

        def found(text: str) -> str:
            there = (Path(start, Path(text).expanduser()) for start in starts)
            path = next(filter(os.path.exists, there), None)
            return text if path is None or (Path(text).exists() and path.samefile(text)) else str(path)

        roots = list(map(found, config.data.roots))
        root = Path(roots[0]).expanduser()
        beside = [key for key in _INSIDE_THE_ROOT if values[key] and not (root / values[key]).exists()]
        paths: dict[str, Any] = {key: found(values[key]) for key in (*_PATHS, *beside) if values[key]}
        paths |= (
            {"data.unlabelled": list(map(found, config.data.unlabelled_paths))}
            if config.data.unlabelled
            else {}
        )
        return load_config(config, {"data.root": roots if len(roots) > 1 else roots[0], **paths})

    def _start_by(self, config: Config) -> Path | None:
        """Where the run would have been started for `train.output_dir` to lead here. It moves with a project."""
        steps, here = Path(config.train.output_dir or "").parts, self.path.resolve()
        return (
            here.parents[len(steps) - 1]
            if 0 < len(steps) < len(here.parts) and here.parts[-len(steps) :] == steps
            else None
        )

    def read_record(self) -> Record:
        path = self.record
        try:
            return (
                validated(Record, json.loads(path.read_text(encoding="utf-8")))
                if path.is_file()
                else Record()
            )
        except ValueError as error:
            log.warning("%s is damaged (%s), and is passed over.", path, first_line(error))
            return Record()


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
