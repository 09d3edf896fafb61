"""`detr demo`: the whole path, on a dataset that it draws itself."""

import argparse
from pathlib import Path
from typing import Any

from detr.io.console import command, log
from detr.io.files import unused_path


def add_to(commands: Any) -> None:
    summary = "Train a small detector on drawn shapes, in minutes and with no download."
    parser = commands.add_parser("demo", help=summary, description=summary)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the config `demo`")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: a new folder under runs/")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from detr.api.demo import demo

    folder = arguments.output or unused_path(Path("runs", "demo"))
    pictures = demo(folder, arguments.overrides)
    log.info("Pictures of the detections are in %s. To train on your own images:", pictures)
    log.info("  %s", command("detr", "train", "auto", "data.root=YOUR_DATASET"))
