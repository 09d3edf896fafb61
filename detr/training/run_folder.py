"""Which folder a run writes to, and which checkpoint it starts from. Nothing is overwritten unasked."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from detr.config import TrainConfig
from detr.console import log
from detr.errors import InputError
from detr.files import make_folder, unused_path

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

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08}.safetensors"

    def checkpoints(self) -> list[Path]:
        """Oldest first. A file has such a name only once it is whole."""
        files = (self.path / "checkpoints").glob("step-*.safetensors")
        return sorted(file for file in files if re.fullmatch(r"step-\d{8}", file.stem))

    def prune(self, keep: int) -> None:
        for old in self.checkpoints()[:-keep]:
            old.unlink()

    def holds_weights(self) -> bool:
        return bool(self.checkpoints()) or self.best.exists() or self.last.exists()

    def holds_a_run(self) -> bool:
        """False for what a run leaves that stopped before it recorded anything."""
        foreign_config = (self.path / "config.yaml").exists() and not (self.path / "train.log").exists()
        return (
            self.holds_weights()
            or foreign_config
            or (self.metrics.exists() and self.metrics.stat().st_size > 0)
        )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder, and keep other runs out of it. The lock ends with this process, however that ends."""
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


def choose_folder(config: TrainConfig, name: str) -> tuple[RunFolder, Path | None]:
    """The folder to write to, and the checkpoint to resume, if any."""
    folder = RunFolder(Path(config.output_dir).expanduser()) if config.output_dir else None
    if config.resume is True:
        folder = folder or _newest(name) or RunFolder(unused_path(RUNS / name))
        if checkpoints := folder.checkpoints():
            return folder, checkpoints[-1]
        if not folder.holds_weights():  # so one command can start a job, and restart it
            log.warning("%s holds no checkpoint yet, so the run starts from the beginning.", folder.path)
            return folder, None
        raise InputError(
            f"{folder.path} holds weights but no checkpoint to resume. Fine-tune them with train.init_from, "
            "into another train.output_dir."
        )
    checkpoint = _named_checkpoint(config.resume) if config.resume else None
    if checkpoint:
        own = folder or RunFolder(checkpoint.parent.parent)
        if own.checkpoints() and own.checkpoints()[-1].samefile(checkpoint):
            return own, checkpoint
    if folder and folder.holds_a_run():
        raise InputError(
            f"{folder.path} already holds a run. Go on with it by train.resume=true, "
            "or set another train.output_dir."
        )
    return folder or RunFolder(unused_path(RUNS / name)), checkpoint


def _named_checkpoint(text: str) -> Path:
    path = Path(text).expanduser()
    if path.is_file():
        return path
    if found := RunFolder(path).checkpoints() or (
        path.name == "checkpoints" and RunFolder(path.parent).checkpoints()
    ):
        return found[-1]
    raise InputError(f"train.resume={text} is no checkpoint, and no run folder with one. Correct the path.")


def _newest(name: str) -> RunFolder | None:
    pattern = re.compile(rf"{re.escape(name)}(?:-(\d+))?")
    numbered = {
        int(found[1] or 1): path for path in RUNS.glob("*") if (found := pattern.fullmatch(path.name))
    }
    return RunFolder(numbered[max(numbered)]) if numbered else None
