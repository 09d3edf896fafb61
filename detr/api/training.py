"""`detr.train`."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from detr.config import Config, TrainConfig, load_config
from detr.config.data import placeholder
from detr.config.loading import Overrides, override_pairs, shipped_configs
from detr.data.datasets import training_pool
from detr.data.formats import python_dataset
from detr.data.formats.python_dataset import MapStyleDataset
from detr.errors import InputError
from detr.io.events import silenced
from detr.runs.folder import RunFolder, own_code, resume_command
from detr.runs.request import Request, Result
from detr.runtime.processes import launch, refuse_unguarded_script
from detr.tasks import SHAPE_TASKS, ShapeTask, tasks_of
from detr.training.loop.callbacks import Callbacks, Event, Listener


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
        a run, or a checkpoint in it, to go on from there.
    overrides: a list of `key=value`, or a dict from dotted keys to values.
    processes: how many to start on this machine: one for each GPU, or any number on a CPU. The default
        is one, or as many as the run had whose folder is named.
    train_data, val_data: map-style datasets of images with boxes and labels, in place of those splits of data.root.
    callbacks: each is given an `Event` after each logged step and each evaluation, and may call its `stop()`.
    """
    started = time.time()
    refuse_unguarded_script()
    datasets = {split: data for split, data in (("train", train_data), ("val", val_data)) if data is not None}
    listeners, keys = Callbacks(callbacks), frozenset(key for key, _ in override_pairs(overrides))
    name = "run" if isinstance(config, Config) else Path(config).stem
    if run := _run_named_by(config, overrides, keys):
        name, config = run.path.name, _to_resume(run, Path(str(config)).expanduser(), overrides, keys)
        if processes is None and "WORLD_SIZE" not in os.environ:
            processes = run.read_record().processes
    config, processes = load_config(config, overrides), 1 if processes is None else processes
    if processes < 1:
        raise InputError(f"--processes is {processes}. Give 1 or more.")
    if processes > 1 and "WORLD_SIZE" in os.environ:
        raise InputError("A launcher has already started several processes. Leave out --processes.")
    if config.data.unlabelled and train_data is not None:
        raise InputError(
            "data.unlabelled cannot be joined to train_data. Save that as files, and set data.root."
        )
    # Read before torch is imported, so that a mistake is reported at once.
    with silenced(os.environ.get("RANK", "0") != "0"):
        drafts = [
            python_dataset.read(data, split, f"{split}_data", config.data.contrast_rule)
            for split, data in datasets.items()
        ]
        config = load_config(config, {f"data.{split}_annotations": placeholder(split) for split in datasets})
        pool = training_pool(config.data, drafts, _possible_tasks(config))
    request = Request(config=config, overridden=keys, name=name, pool=pool, started=started)
    with listeners.listening(to_other_processes=processes > 1) as listener:
        return launch(processes, _run, request, listener) if processes > 1 else _run(request, listener)


def _run_named_by(
    source: str | Path | Config, overrides: Overrides, keys: frozenset[str]
) -> RunFolder | None:
    if isinstance(source, Config) or source in shipped_configs():
        return None
    path, run = Path(source).expanduser(), RunFolder.of(source)
    # Or its train.output_dir, read from here, could lead to another run.
    if path.name == "config.yaml" and "train.output_dir" not in keys and RunFolder(path.parent).checkpoints():
        return RunFolder(path.parent) if load_config(path, overrides).train.resume is True else None
    if path.is_dir() and run is None:
        raise no_run(source)
    return run if path.is_dir() or path.parent.name == "checkpoints" else None


def no_run(folder: str | Path) -> InputError:
    return InputError(
        f"{folder} is no run's folder: it has no config.yaml. Name the one that the run printed."
    )


def _to_resume(run: RunFolder, named: Path, overrides: Overrides, keys: frozenset[str]) -> Config:
    """The run's own config, with `train.resume` set."""
    config = load_config(run.read_config(), {"train.output_dir": run.path, "train.resume": True})
    # Naming a folder is not the same as trusting the code that a file in it asks for.
    if named != run.config and (unconfirmed := own_code(config).keys() - keys):
        raise InputError(
            f"{run.config} imports code through {' and '.join(sorted(unconfirmed))}. If you trust it, "
            f"name it yourself:\n  {resume_command(run, config)}"
        )
    if named.parent.name == "checkpoints":
        return load_config(config, {"train.resume": str(named)})
    target = load_config(config, overrides).train.output_dir
    moves = run.checkpoints() and not (target and RunFolder(Path(target).expanduser()).checkpoints())
    return load_config(config, {"train.resume": str(run.path)}) if moves else config


def _possible_tasks(config: Config) -> list[ShapeTask]:
    """The model of `train.init_from` may bring its own. The plan drops those that it does not."""
    model, train = config.model, config.train
    inherits = (train.init_from or train.resume) and (train.auto or train.init_mode == "architecture")
    brought = _brought(train) if inherits else ()
    further = {
        task.name: task for task in (*SHAPE_TASKS, *brought) if inherits and not model.states(task.name)
    }
    return list((further | {task.name: task for task in tasks_of(model)}).values())


def _brought(train: TrainConfig) -> Sequence[ShapeTask]:
    """By the run that is resumed, or by a model on this machine. The plan says what is wrong with either."""
    from detr.api.unseen import History

    with suppress(InputError):
        run = train.output_dir if train.resume is True else train.resume
        if run and (folder := RunFolder.of(Path(run).expanduser())):
            return tasks_of(folder.read_config().model)
        if train.init_from and Path(train.init_from).expanduser().exists():
            return History.of(train.init_from).tasks
    return ()


def _run(request: Request, listener: Listener) -> Result:
    from detr.training.session import run

    return run(request, listener)
