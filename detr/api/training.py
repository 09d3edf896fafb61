"""`detr.train`, and `detr resume`."""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from detr.config import Config, load_config
from detr.config.data import placeholder
from detr.config.loading import Overrides, override_pairs, shipped_configs
from detr.data.datasets import training_pool
from detr.data.formats import python_dataset
from detr.data.formats.python_dataset import MapStyleDataset
from detr.errors import InputError
from detr.io.console import log, silenced
from detr.runs.folder import RunFolder, newest_run
from detr.runs.past_run import PastRun, own_code, resume_command
from detr.runs.request import Request, Result
from detr.runtime.processes import launch, refuse_unguarded_script
from detr.tasks import SHAPE_TASKS, ShapeTask
from detr.training.loop.callbacks import Callbacks, Event, Listener


@dataclass(frozen=True)
class _FromPython:
    """What no config can hold."""

    datasets: dict[str, MapStyleDataset] = field(default_factory=dict)  # by split
    callbacks: Callbacks = field(default_factory=lambda: Callbacks(()))


def train(
    config: str | Path | Config,
    overrides: Overrides = (),
    *,
    processes: int | None = None,
    train_data: MapStyleDataset | None = None,
    val_data: MapStyleDataset | None = None,
    callbacks: Iterable[Callable[[Event], object]] = (),
) -> Result:
    """Train a detector. The result says where its weights are, and what they scored.

    config: a Python file, the name of a shipped config, a run's config.yaml, or a `Config`; or the folder of
        a run, to go on with it.
    overrides: a list of `key=value`, or a dict from dotted keys to values.
    processes: how many to start on this machine: one for each GPU, or any number on a CPU. The default
        is one, or as many as the run had whose folder is named.
    train_data, val_data: map-style datasets of images with boxes and labels, in place of those splits of data.root.
    callbacks: each is given an `Event` after each logged step and each evaluation, and may call its `stop()`.
    """
    started = time.time()
    refuse_unguarded_script()
    datasets = {split: data for split, data in (("train", train_data), ("val", val_data)) if data is not None}
    given = _FromPython(datasets, Callbacks(callbacks))
    if (
        not isinstance(config, Config)
        and config not in shipped_configs()
        and Path(config).expanduser().is_dir()
    ):
        return resume(config, overrides, processes=processes, given=given)
    loaded = load_config(config, overrides)
    name = "run" if isinstance(config, Config) else Path(config).stem
    if run := _run_of_config(config, loaded, overrides):
        return _resume(run, overrides, 1 if processes is None else processes, given)
    if train_data is None and (run := _run_left_to_fill_in(loaded, name)):
        log.info("No dataset is named, so the run goes on with its own config, %s.", run.folder.config)
        return resume(run.folder.path, overrides, processes=processes, given=given)
    return _start(
        loaded,
        overrides,
        name=name,
        processes=1 if processes is None else processes,
        started=started,
        given=given,
    )


def resume(
    folder: str | Path,
    overrides: Overrides = (),
    *,
    processes: int | None = None,
    given: _FromPython | None = None,
) -> Result:
    run = PastRun.of(folder)
    if run is None:
        raise InputError(
            f"{folder} is no run's folder: it has no config.yaml. Name the one that the run printed."
        )
    config = run.config()
    # Naming a folder is not the same as trusting the code that a file in it asks for.
    if unconfirmed := own_code(config).keys() - _keys(overrides):
        raise InputError(
            f"{run.folder.config} imports code through {' and '.join(sorted(unconfirmed))}. If you trust it, "
            f"name it yourself:\n  {resume_command(run.folder, config)}"
        )
    named = Path(folder).expanduser()
    checkpoint = named if named.parent.name == "checkpoints" else None
    return _resume(run, overrides, processes, given or _FromPython(), checkpoint)


def _resume(
    run: PastRun,
    overrides: Overrides,
    processes: int | None,
    given: _FromPython,
    checkpoint: Path | None = None,
) -> Result:
    started = time.time()
    config = load_config(run.config(), {"train.output_dir": run.folder.path, "train.resume": True})
    target = load_config(config, overrides).train.output_dir
    moves = run.folder.checkpoints() and not (target and RunFolder(Path(target).expanduser()).checkpoints())
    if checkpoint or moves:
        config = load_config(config, {"train.resume": str(checkpoint or run.folder.path)})
    if processes is None:
        processes = 1 if "WORLD_SIZE" in os.environ else run.processes
    return _start(
        load_config(config, overrides),
        overrides,
        name=run.folder.path.name,
        processes=processes,
        started=started,
        given=given,
    )


def _run_of_config(source: str | Path | Config, config: Config, overrides: Overrides) -> PastRun | None:
    """The run that is to resume from its own config.yaml, whose relative paths need not hold from here."""
    if (
        isinstance(source, Config)
        or config.train.resume is not True
        or "train.output_dir" in _keys(overrides)
    ):
        return None
    file = Path(source).expanduser()
    is_its_own = (
        file.name == "config.yaml" and file.resolve().parent.name == Path(config.train.output_dir or "").name
    )
    return PastRun.of(file.parent) if is_its_own and RunFolder(file.parent).has_had_a_run() else None


def _run_left_to_fill_in(config: Config, name: str) -> PastRun | None:
    """The run that is to resume, if the command repeats too little of the first one to find any data."""
    data, wanted = config.data, config.train.resume
    if (
        not wanted
        or data.root != Config().data.root
        or data.train_annotations
        or Path(data.roots[0]).exists()
    ):
        return None
    newest = newest_run(name)
    return PastRun.of(wanted if wanted is not True else config.train.output_dir or (newest and newest.path))


def _keys(overrides: Overrides) -> frozenset[str]:
    return frozenset(key for key, _ in override_pairs(overrides))


def _start(
    config: Config,
    overrides: Overrides,
    *,
    name: str,
    processes: int,
    started: float,
    given: _FromPython,
) -> Result:
    if processes < 1:
        raise InputError(f"--processes is {processes}. Give 1 or more.")
    if processes > 1 and "WORLD_SIZE" in os.environ:
        raise InputError("A launcher has already started several processes. Leave out --processes.")
    # Read before torch is imported, so that a mistake is reported at once.
    with silenced(os.environ.get("RANK", "0") != "0"):
        drafts = [
            python_dataset.read(data, split, f"{split}_data", config.data.contrast_rule)
            for split, data in given.datasets.items()
        ]
        config = load_config(
            config, {f"data.{split}_annotations": placeholder(split) for split in given.datasets}
        )
        pool = training_pool(config.data, drafts, _possible_tasks(config))
    request = Request(
        config=config,
        overridden=_keys(overrides),
        name=name,
        pool=pool,
        started=started,
    )
    with given.callbacks.listening(to_other_processes=processes > 1) as listener:
        return launch(processes, _run, request, listener) if processes > 1 else _run(request, listener)


def _possible_tasks(config: Config) -> list[ShapeTask]:
    """The model of `train.init_from` may bring its own. The plan drops those that it does not."""
    model, inherits = config.model, config.train.init_from
    return [
        task
        for task in SHAPE_TASKS
        if getattr(model, task.name) or (inherits and not model.states(task.name))
    ]


def _run(request: Request, listener: Listener) -> Result:
    from detr.training.session import run

    return run(request, listener)
