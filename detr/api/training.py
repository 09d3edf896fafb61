"""`detr.train`, and `detr resume`."""

import os
import time
from pathlib import Path

from detr.api import ONE_PROCESS
from detr.config import Config, load_config
from detr.config.loading import Overrides, override_pairs, shipped_configs, stated_keys
from detr.console import log, silenced
from detr.data.datasets import training_splits
from detr.errors import InputError
from detr.processes import launch, refuse_unguarded_script
from detr.training.past_run import PastRun, own_code, resume_command
from detr.training.request import Request, Result
from detr.training.run_folder import RunFolder, newest_run


def train(config: str | Path | Config, overrides: Overrides = (), *, processes: int = ONE_PROCESS) -> Result:
    """Train a detector. The result says where its weights are, and what they scored.

    config: a Python file, the name of a shipped config, a run's config.yaml, or a `Config`; or the folder of
        a run, to go on with it.
    overrides: a list of `key=value`, or a dict from dotted keys to values.
    processes: how many to start on this machine: one for each GPU, or any number on a CPU. The default
        is one, or as many as the run had whose folder is named.
    """
    started = time.time()
    refuse_unguarded_script()
    stated_processes, processes = None if processes is ONE_PROCESS else processes, int(processes)
    if (
        not isinstance(config, Config)
        and config not in shipped_configs()
        and Path(config).expanduser().is_dir()
    ):
        return resume(config, overrides, processes=stated_processes)
    loaded = load_config(config, overrides)
    name = "run" if isinstance(config, Config) else Path(config).stem
    if run := _run_of_config(config, loaded, overrides):
        return _resume(run, overrides, processes)
    if run := _run_left_to_fill_in(loaded, name):
        log.info("No dataset is named, so the run goes on with its own config, %s.", run.folder.config)
        return resume(run.folder.path, overrides, processes=stated_processes)
    return _start(
        loaded, overrides, name=name, stated=stated_keys(config), processes=processes, started=started
    )


def resume(folder: str | Path, overrides: Overrides = (), *, processes: int | None = None) -> Result:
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
    return _resume(run, overrides, processes, named if named.parent.name == "checkpoints" else None)


def _resume(
    run: PastRun, overrides: Overrides, processes: int | None, checkpoint: Path | None = None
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
        stated=stated_keys(run.folder.config),
        processes=processes,
        started=started,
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
    config: Config, overrides: Overrides, *, name: str, stated: frozenset[str], processes: int, started: float
) -> Result:
    if processes < 1:
        raise InputError(f"--processes is {processes}. Give 1 or more.")
    if processes > 1 and "WORLD_SIZE" in os.environ:
        raise InputError("A launcher has already started several processes. Leave out --processes.")
    # Read before torch is imported, so that a mistake is reported at once.
    with silenced(os.environ.get("RANK", "0") != "0"):
        train_split, val_split = training_splits(config.data)
    request = Request(
        config=config,
        overridden=_keys(overrides),
        stated=stated,
        name=name,
        train=train_split,
        val=val_split,
        started=started,
    )
    return launch(processes, _run, request) if processes > 1 else _run(request)


def _run(request: Request) -> Result:
    from detr.training.session import run

    return run(request)
