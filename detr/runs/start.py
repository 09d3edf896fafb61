"""Where a run writes, and what it goes on from. The main process decides this for all."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from accelerate import PartialState

from detr.errors import InputError
from detr.io.console import log
from detr.runs.checkpoint import Checkpoint
from detr.runs.folder import RunFolder, choose_folder
from detr.runs.position import Position
from detr.runs.records import read_entries
from detr.runs.request import Request
from detr.runtime.agreement import from_main_process
from detr.weights.file import DamagedFile


@dataclass(frozen=True)
class Start:
    folder: RunFolder
    contents: dict[str, tuple[int, int]]  # of the folder, when this was decided
    checkpoint: Checkpoint | None = None
    position: Position = field(default_factory=Position)
    moved_from: RunFolder | None = None  # the checkpoint's folder, if the run goes on in another
    damaged: tuple[Path, ...] = ()  # newer checkpoints in this folder


def agree_on_start(request: Request, state: PartialState) -> Start:
    return from_main_process(partial(_choose, request), state)


def _choose(request: Request) -> Start:
    folder, paths = choose_folder(request.config.train, request.name)
    folder.refuse_foreign_files()
    start = Start(folder, folder.contents())
    if not paths:
        return start
    checkpoint = _newest_sound(paths)
    start = replace(start, checkpoint=checkpoint, position=checkpoint.position)
    if folder.checkpoints():
        return replace(start, damaged=tuple(paths[: paths.index(checkpoint.path)]))
    # The old folder's best weights may come from a later step than this checkpoint, and are then of no use.
    earlier, position = RunFolder(checkpoint.path.parent.parent), checkpoint.position
    entries = read_entries(earlier.metrics)
    scores = [entry.get("AP_uncapped", entry["AP"]) or 0 for entry in entries if "AP" in entry]
    has_best = earlier.best.is_file() and max(scores, default=None) == position.best_ap
    return replace(start, position=position if has_best else position.without_best(), moved_from=earlier)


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
