"""Where a run writes, and what it goes on from. The main process decides this for all."""

from dataclasses import dataclass, field
from typing import Any

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from detr.errors import InputError
from detr.training.checkpoint import Checkpoint
from detr.training.position import Position
from detr.training.records import read_entries
from detr.training.request import Request
from detr.training.run_folder import RunFolder, choose_folder


@dataclass(frozen=True)
class Start:
    folder: RunFolder
    checkpoint: Checkpoint | None = None
    position: Position = field(default_factory=Position)
    moved_from: RunFolder | None = None  # the checkpoint's folder, if the run goes on in another


def agree_on_start(request: Request, state: PartialState) -> Start:
    outcome: Any = None
    if state.is_main_process:
        try:
            outcome = _choose(request)
        except InputError as error:  # passed on to the others, who would wait for ever
            outcome = error
    (outcome,) = broadcast_object_list([outcome])
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _choose(request: Request) -> Start:
    folder, path = choose_folder(request.config.train, request.name)
    if path is None:
        return Start(folder)
    checkpoint = Checkpoint(path)
    position = checkpoint.position
    if folder.checkpoints():
        return Start(folder, checkpoint, position)
    # The old folder's best weights may come from a later step than this checkpoint, and are then of no use.
    earlier = RunFolder(path.parent.parent)
    scores = [entry["AP"] or 0 for entry in read_entries(earlier.metrics) if "AP" in entry]
    has_best = earlier.best.is_file() and max(scores, default=None) == (position.best.get("AP") or 0)
    return Start(folder, checkpoint, position if has_best else position.without_best(), moved_from=earlier)
