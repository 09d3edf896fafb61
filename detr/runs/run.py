"""The one owner of a run on disk: it chooses the folder and the checkpoint to go on from, and writes there.

Every resume comes here as `train.resume`. Nothing is overwritten unasked.
"""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

from accelerate import Accelerator, PartialState
from filelock import FileLock, Timeout
from torch import Tensor

from detr.config import Config, TrainConfig
from detr.config.loading import save_config
from detr.config.schema import values_of
from detr.errors import InputError
from detr.io.events import command, log, logging_to
from detr.io.files import make_folder, unused_path, write_json
from detr.runs.checkpoint import Checkpoint
from detr.runs.folder import Record, RunFolder
from detr.runs.position import Position
from detr.runs.records import Records, read_entries
from detr.runs.request import Request
from detr.runs.trackers import start_trackers
from detr.runtime.agreement import from_main_process
from detr.weights.file import DamagedFile, save_weights
from detr.weights.trained import TrainedModel

_RUNS = Path("runs")


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Tensor]: ...


@dataclass(frozen=True)
class Run:
    """All processes have an equal one. Only the main process calls what writes."""

    folder: RunFolder
    contents: dict[str, tuple[int, int]]  # of the folder when it was chosen, which may be minutes ago
    asked: dict[str, Any]  # the config's values, before any were planned
    processes: int
    checkpoint: Checkpoint | None = None
    position: Position = field(default_factory=Position)  # at which it starts
    moved_from: RunFolder | None = None  # the checkpoint's folder, if the run goes on in another
    damaged: tuple[Path, ...] = ()  # newer checkpoints in this folder

    @staticmethod
    def agreed_on(request: Request, state: PartialState) -> "Run":
        return from_main_process(partial(_chosen, request, state.num_processes), state)

    def open(self, config: Config, accelerator: Accelerator, stack: ExitStack) -> Records:
        """Take the folder for as long as `stack` lasts."""
        folder, resumed = self.folder, self.moved_from or (self.folder if self.checkpoint else None)
        self._claim(stack)
        earlier = resumed.read_record() if resumed else Record()
        record = Record(
            started_in=str(Path.cwd()),
            processes=int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
            trained_on=earlier.trained_on,
            tracker_runs=earlier.tracker_runs if resumed == folder else {},
        )
        # First, since by it a later start knows the folder as a run's.
        write_json(folder.record, record.model_dump(), indent=None)
        stack.enter_context(logging_to(folder.log))
        log.info("Run folder: %s", folder.path)
        for damaged in self.damaged:  # or pruning would keep it, as the newest, in place of a sound one
            damaged.replace(damaged.with_suffix(".damaged"))
        if other := self.moved_from:
            for source in filter(
                Path.is_file, [other.metrics, *([other.best] if self.position.best else [])]
            ):
                shutil.copyfile(source, folder.path / source.name)
        self.save_config(config)
        if ids := start_trackers(accelerator, config, folder, record.tracker_runs, stack):
            write_json(folder.record, record.model_dump() | {"tracker_runs": ids}, indent=None)
        return Records(accelerator, folder, self.position.step, self.position.evaluated)

    def save_config(self, config: Config) -> None:
        save_config(config, self.folder.config)

    def save_weights(self, model: TrainedModel, is_best: bool) -> None:
        for path in (self.folder.last, *([self.folder.best] if is_best else [])):
            save_weights(model, path)

    def save_checkpoint(
        self,
        config: Config,
        position: Position,
        *,
        model: TrainedModel,
        parts: Mapping[str, Stateful],
        meter_names: list[str],
        statistics: Mapping[str, Tensor],
    ) -> None:
        """`statistics` are the batch norms' at `position`, if a step in progress has changed them."""
        asked, used = self.asked, values_of(config)
        if resumed := self.checkpoint:  # so that the first command still resumes it, after `detr resume` has
            asked = asked | {name: resumed.asked[name] for name in asked if used[name] == resumed.used[name]}
        header = {"asked": asked, "used": used, "processes": self.processes, "meter": meter_names}
        tensors = {f"{name}/{key}": x for name, part in parts.items() for key, x in part.state_dict().items()}
        training = {"position": asdict(position), **header}, tensors
        save_weights(model, self.folder.checkpoint(position.step), training, statistics)
        for old in self.folder.checkpoints()[: -config.train.keep_checkpoints]:
            with suppress(PermissionError):  # another program holds it, and the next save will try again
                old.unlink()

    def _claim(self, stack: ExitStack) -> None:
        """Make the folder, and keep other runs out of it. The lock ends with this process, however that ends."""
        path = self.folder.path
        make_folder(path / "checkpoints")
        try:
            stack.enter_context(FileLock(path / ".lock", timeout=2))
        except Timeout:
            raise InputError(
                f"Another process is training in {path}. If both belong to one launch, they are not connected: "
                "use `detr train --processes N`. Otherwise stop it, or set another train.output_dir."
            ) from None
        if self.folder.contents() != self.contents:
            raise InputError(
                f"Another run has trained in {path} while this one was starting. Nothing was changed. "
                "Run the command again, or set another train.output_dir."
            )
        _refuse_foreign_files(self.folder)
        for pattern in (".partial-*", "checkpoints/.partial-*", "checkpoints/.tmp*"):
            for unfinished in path.glob(pattern):
                unfinished.unlink()


def _refuse_foreign_files(folder: RunFolder) -> None:
    for path in folder.foreign_files():
        raise InputError(
            f"{path} would be lost, and is not from a run in this folder. Set another train.output_dir."
        )


def _chosen(request: Request, processes: int) -> Run:
    folder, paths = _folder_and_checkpoints(request.config.train, request.name)
    _refuse_foreign_files(folder)
    run = Run(folder, folder.contents(), values_of(request.config), processes)
    if not paths:
        return run
    checkpoint = _newest_sound(paths)
    run = replace(run, checkpoint=checkpoint, position=checkpoint.position)
    if folder.checkpoints():
        return replace(run, damaged=tuple(paths[: paths.index(checkpoint.path)]))
    # The old folder's best weights may come from a later step than this checkpoint, and are then of no use.
    earlier, position = RunFolder(checkpoint.path.parent.parent), checkpoint.position
    entries = read_entries(earlier.metrics)
    scores = [
        entry.get("merit", entry.get("AP_uncapped", entry["AP"])) or 0 for entry in entries if "AP" in entry
    ]
    has_best = earlier.best.is_file() and max(scores, default=None) == position.best_ap
    return replace(run, position=position if has_best else position.without_best(), moved_from=earlier)


def _newest_sound(paths: list[Path]) -> Checkpoint:
    for path, older in pairwise(paths):
        try:
            return Checkpoint(path)
        except DamagedFile:
            log.warning("%s is damaged. Falling back to the older %s.", path, older.name)
    try:
        return Checkpoint(paths[-1])
    except DamagedFile as error:
        raise InputError(
            f"{error} Or name an older checkpoint, or start a new run from the best weights with train.init_from."
        ) from error


def _folder_and_checkpoints(config: TrainConfig, name: str) -> tuple[RunFolder, list[Path]]:
    """The folder to write to, and the checkpoints that could be resumed, newest first."""
    folder = RunFolder(Path(config.output_dir).expanduser()) if config.output_dir else None
    if config.resume is True:
        folder = folder or _newest_run(name) or RunFolder(unused_path(_RUNS / name))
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
    return folder or RunFolder(unused_path(_RUNS / name)), checkpoints


def _named_checkpoints(text: str) -> list[Path]:
    path = Path(text).expanduser()
    if path.is_file():
        return [path]
    if found := RunFolder(path.parent if path.name == "checkpoints" else path).checkpoints():
        return found[::-1]
    raise InputError(f"train.resume={text} is no checkpoint, and no run folder with one. Correct the path.")


def _newest_run(name: str) -> RunFolder | None:
    pattern = re.compile(rf"{re.escape(name)}(?:-(\d+))?")
    numbered = {
        int(found[1] or 1): path for path in _RUNS.glob("*") if (found := pattern.fullmatch(path.name))
    }
    return RunFolder(numbered[max(numbered)]) if numbered else None
