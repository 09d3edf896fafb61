"""`detr demo`, `train` and `resume`."""

import argparse
import json
from pathlib import Path
from typing import Any

from detr.cli.command import Command, calling
from detr.config import Config, load_config
from detr.config.loading import shipped_configs
from detr.config.schema import keys_of
from detr.errors import InputError
from detr.io.events import log

_EXAMPLES = """examples:
  detr train auto data.root=my_dataset train.minutes=30
  detr train finetune data.root=my_dataset train.init_from=facebook/detr-resnet-50
  detr train relation_detr --processes 4"""


def add_to(commands: Any) -> None:
    summary = "Train a small detector on drawn shapes, in minutes and with no download."
    demo = Command(commands, "demo", calling("demo"), summary)
    demo.overrides("changes to the config `demo`")
    demo.output("DIR", "default: a new folder under runs/")

    layout: dict[str, Any] = {"epilog": _EXAMPLES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    train = Command(commands, "train", _train, "Train or fine-tune a detector.", **layout)
    train.add("config", "CONFIG", f"a Python file, or one of: {', '.join(shipped_configs())}", nargs="?")
    train.overrides("changes to the config")
    train.count("--processes", "one for each GPU, or any number on a CPU")
    train.switch("--keys", "list every key with its value and meaning, and stop")
    train.set_option()

    resume = Command(commands, "resume", _resume, "Go on with a run, from its folder alone.")
    resume.add("config", "RUN", "the run's folder", type=Path)
    resume.overrides("changes to its config, such as train.epochs=50")
    resume.count("--processes", "default: as many as the run had")
    resume.set_option()


def _train(arguments: argparse.Namespace) -> None:
    source = arguments.config
    if arguments.keys:
        for key in keys_of(load_config(source or Config(), arguments.overrides)):
            value = json.dumps(key.value, ensure_ascii=False)
            log.info("%s=%s\n    %s", key.name, value, key.field.metadata["meaning"])
    elif not source or (
        "=" in source and not source.endswith((".py", ".yaml")) and not Path(source).exists()
    ):
        raise InputError("Name a config or a run's folder first, as in: detr train auto data.root=my_dataset")
    else:
        calling("train", "keys")(arguments)


def _resume(arguments: argparse.Namespace) -> None:
    from detr.api.training import no_run
    from detr.runs.folder import RunFolder

    if not (run := RunFolder.of(arguments.config)):
        raise no_run(arguments.config)
    if arguments.config.parent.name != "checkpoints":
        arguments.config = run.path
    calling("train")(arguments)
