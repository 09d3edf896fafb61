"""`detr.train`."""

import os
import time
from pathlib import Path

from detr.config import Config, load_config
from detr.config.loading import Overrides, override_pairs
from detr.console import silenced
from detr.data.datasets import training_splits
from detr.errors import InputError
from detr.processes import launch, refuse_unguarded_script
from detr.training.request import Request, Result


def train(config: str | Path | Config, overrides: Overrides = (), *, processes: int = 1) -> Result:
    """Train a detector. The result says where its weights are, and what they scored.

    config: a Python file, the name of a shipped config, a run's config.yaml, or a `Config`.
    overrides: a list of `key=value`, or a dict from dotted keys to values.
    processes: how many to start on this machine: one for each GPU, or any number on a CPU.
    """
    started = time.time()
    refuse_unguarded_script()
    if processes < 1:
        raise InputError(f"--processes is {processes}. Give 1 or more.")
    if processes > 1 and "WORLD_SIZE" in os.environ:
        raise InputError("A launcher has already started several processes. Leave out --processes.")
    loaded = load_config(config, overrides)
    # Read before torch is imported, so that a mistake is reported at once.
    with silenced(os.environ.get("RANK", "0") != "0"):
        train_split, val_split = training_splits(loaded.data)
    name = "run" if isinstance(config, Config) else Path(config).stem
    request = Request(
        config=loaded,
        overridden=frozenset(key for key, _ in override_pairs(overrides)),
        name=name,
        train=train_split,
        val=val_split,
        started=started,
    )
    return launch(processes, _run, request) if processes > 1 else _run(request)


def _run(request: Request) -> Result:
    from detr.training.session import run

    return run(request)
