"""Which folder a run writes to, and which checkpoint it starts from. Nothing is overwritten unasked."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from detr.config import TrainConfig
from detr.errors import InputError
from detr.io.console import command, log
from detr.io.files import make_folder, unused_path
from detr.io.outputs import RUN_CONFIG, RUN_LOG, RUN_METRICS, RUN_RECORD, refuse_to_replace

RUNS = Path("runs")


@dataclass(frozen=True)
class RunFolder:
    path: Path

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

    def prune(self, keep: int) -> None:
        for old in self.checkpoints()[:-keep]:
            with suppress(PermissionError):  # another program holds it, and the next save will try again
                old.unlink()

    def holds_weights(self) -> bool:
        return bool(self.checkpoints()) or self.best.exists() or self.last.exists()

    def holds_a_run(self) -> bool:
        """False for what a run leaves that stopped before it recorded anything."""
        return self.holds_weights() or (
            RUN_METRICS.describes(self.metrics) and self.metrics.stat().st_size > 0
        )

    def has_had_a_run(self) -> bool:
        """However early that stopped."""
        marks = ((self.record, RUN_RECORD), (self.log, RUN_LOG))
        return bool(self.checkpoints()) or any(
            kind.describes(path) and path.stat().st_size for path, kind in marks
        )

    def refuse_foreign_files(self) -> None:
        """A run replaces files only where a run has been before, and only those that it would have written."""
        remedy = "Set another train.output_dir"
        kinds = {self.config: RUN_CONFIG, self.metrics: RUN_METRICS, self.record: RUN_RECORD}
        for path, kind in kinds.items():
            refuse_to_replace(path, kind, remedy)
        if not self.has_had_a_run():
            refuse_to_replace(self.log, RUN_LOG, remedy)
            for path in filter(Path.exists, (self.config, self.curves)):
                raise InputError(f"{path} would be lost, and is not from a run in this folder. {remedy}.")

    def contents(self) -> dict[str, tuple[int, int]]:
        """Enough to tell that another run has trained here since."""
        files = filter(Path.exists, [*self.checkpoints(), self.best, self.last, self.metrics])
        return {
            file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.stat().st_size
        }

    @contextmanager
    def claimed(self, expected: dict[str, tuple[int, int]]) -> Iterator[None]:
        """Make the folder, and keep other runs out of it. The lock ends with this process, however that ends.

        `expected` is what `contents` gave when the folder was chosen, which may be minutes ago.
        """
        make_folder(self.path / "checkpoints")
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=2)
        except Timeout:
            raise InputError(
                f"Another process is training in {self.path}. If both belong to one launch, they are not connected: "
                "use `detr train --processes N`. Otherwise stop it, or set another train.output_dir."
            ) from None
        try:
            if self.contents() != expected:
                raise InputError(
                    f"Another run has trained in {self.path} while this one was starting. Nothing was changed. "
                    "Run the command again, or set another train.output_dir."
                )
            self.refuse_foreign_files()
            for pattern in (".partial-*", "checkpoints/.partial-*", "checkpoints/.tmp*"):
                for unfinished in self.path.glob(pattern):
                    unfinished.unlink()
            yield
        finally:
            lock.release()

    def inherit(self, other: "RunFolder", with_best: bool) -> None:
        for source, target in [
            (other.metrics, self.metrics),
            *([(other.best, self.best)] if with_best else []),
        ]:
            if source.is_file():
                shutil.copyfile(source, target)


def choose_folder(config: TrainConfig, name: str) -> tuple[RunFolder, list[Path]]:
    """The folder to write to, and the checkpoints that could be resumed, newest first."""
    folder = RunFolder(Path(config.output_dir).expanduser()) if config.output_dir else None
    if config.resume is True:
        folder = folder or newest_run(name) or RunFolder(unused_path(RUNS / name))
        if checkpoints := folder.checkpoints():
            return folder, checkpoints[::-1]
        if not folder.holds_weights():  # so one command can start a job, and restart it
            log.warning("%s holds no checkpoint yet, so the run starts from the beginning.", folder.path)
            return folder, []
        raise InputError(
            f"{folder.path} holds weights but no checkpoint to resume. Fine-tune them with train.init_from, "
            "into another train.output_dir."
        )
    checkpoints = _named_checkpoints(config.resume) if config.resume else []
    if checkpoints:
        own = folder or RunFolder(checkpoints[0].parent.parent)
        if own.checkpoints() and own.checkpoints()[-1].samefile(checkpoints[0]):
            return own, checkpoints
    if folder and folder.holds_a_run():
        raise InputError(
            f"{folder.path} already holds a run. Set another train.output_dir, or go on with it:\n"
            f"  {command('detr', 'resume', folder.path)}"
        )
    return folder or RunFolder(unused_path(RUNS / name)), checkpoints


def _named_checkpoints(text: str) -> list[Path]:
    path = Path(text).expanduser()
    if path.is_file():
        return [path]
    if found := RunFolder(path.parent if path.name == "checkpoints" else path).checkpoints():
        return found[::-1]
    raise InputError(f"train.resume={text} is no checkpoint, and no run folder with one. Correct the path.")


def newest_run(name: str) -> RunFolder | None:
    pattern = re.compile(rf"{re.escape(name)}(?:-(\d+))?")
    numbered = {
        int(found[1] or 1): path for path in RUNS.glob("*") if (found := pattern.fullmatch(path.name))
    }
    return RunFolder(numbered[max(numbered)]) if numbered else None
