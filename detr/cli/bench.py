"""`detr bench`."""

import argparse
import os
from pathlib import Path
from typing import Any

from detr.cli.options import calling

_DEFAULT_CONFIG = "relation_detr"


def add_to(commands: Any) -> None:
    summary = "Measure a model's latency, or the time and memory that training a config needs."
    parser = commands.add_parser("bench", help=summary, description=summary)
    add = parser.add_argument
    add(
        "model",
        default=_DEFAULT_CONFIG,
        metavar="MODEL|CONFIG",
        nargs="?",
        help=f"a run, weights or an export; or a config (default: {_DEFAULT_CONFIG})",
    )
    add("overrides", metavar="key=value", nargs="*", help="such as train.batch_size=4 (default here: 1)")
    add(
        "--size",
        metavar=("H", "W"),
        type=int,
        nargs=2,
        help="of the picture (default: a model's own input; 800 1216 for a config)",
    )
    add("--boxes", metavar="N", type=int, default=7, help="on each image (default: 7)")
    add("--runs", metavar="N", type=int, default=2, help="each time is the shortest of N (default: 2)")
    add("--reference", action="store_true", help="measure again with model.kernels=reference")
    add("--device", help="cpu, cuda:N or mps (default: a GPU if there is one)")
    add("--backbone", metavar="IMPORT_PATH", help="your own backbone, if the model was trained with one")
    add("--json", metavar="FILE", type=Path, help="write the figures to this file")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if "=" in arguments.model and not os.path.lexists(arguments.model) and "://" not in arguments.model:
        arguments.model, arguments.overrides = _DEFAULT_CONFIG, [arguments.model, *arguments.overrides]
    calling("bench")(arguments)
