"""`detr resume`."""

import argparse
from pathlib import Path
from typing import Any

from detr.cli.options import add_set_option


def add_to(commands: Any) -> None:
    summary = "Go on with a run, from its folder alone."
    parser = commands.add_parser("resume", help=summary, description=summary)
    add = parser.add_argument
    add("folder", metavar="RUN", type=Path, help="the run's folder")
    add("overrides", nargs="*", metavar="key=value", help="changes to its config, such as train.epochs=50")
    add("--processes", type=int, metavar="N", help="(default: as many as the run had)")
    add_set_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from detr.api.training import no_run, train
    from detr.runs.folder import RunFolder

    if not RunFolder.of(arguments.folder):
        raise no_run(arguments.folder)
    train(arguments.folder, arguments.overrides, processes=arguments.processes)
