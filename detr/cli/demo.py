"""`detr demo`: the whole path, on a dataset that it draws itself."""

from pathlib import Path
from typing import Any

from detr.cli.options import calling


def add_to(commands: Any) -> None:
    summary = "Train a small detector on drawn shapes, in minutes and with no download."
    parser = commands.add_parser("demo", help=summary, description=summary)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the config `demo`")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: a new folder under runs/")
    parser.set_defaults(run=calling("demo"))
