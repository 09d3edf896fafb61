"""`detr doctor`."""

from pathlib import Path
from typing import Any

from detr.cli.options import calling


def add_to(commands: Any) -> None:
    summary = "Show what this machine will train on, and what to install for more."
    parser = commands.add_parser("doctor", help=summary, description=summary)
    parser.add_argument("--json", metavar="FILE", type=Path, help="write the findings to this file")
    parser.set_defaults(run=calling("doctor"))
