"""`detr bench`."""

import argparse
from copy import deepcopy
from pathlib import Path
from typing import Any

from detr.console import log
from detr.errors import InputError
from detr.files import write_json
from detr.outputs import BENCHMARK, check_outputs

_DEFAULT_CONFIG = "relation_detr"


def add_to(commands: Any) -> None:
    summary = "Measure the time and memory that a config needs, with random weights and no data."
    parser = commands.add_parser("bench", help=summary, description=summary)
    add = parser.add_argument
    add("config", metavar="CONFIG", nargs="?", help=f"a file or a shipped name (default: {_DEFAULT_CONFIG})")
    add("overrides", metavar="key=value", nargs="*", help="such as train.batch_size=4 (default here: 1)")
    add("--size", metavar=("H", "W"), type=int, nargs=2, default=(800, 1216), help="(default: 800 1216)")
    add("--boxes", metavar="N", type=int, default=7, help="on each image (default: 7)")
    add("--runs", metavar="N", type=int, default=2, help="each time is the shortest of N (default: 2)")
    add("--reference", action="store_true", help="measure again with model.kernels=reference")
    add("--device", help="cpu, cuda or cuda:N (default: a CUDA GPU if there is one)")
    add("--json", metavar="FILE", type=Path, help="write the figures to this file")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from detr.benchmarks import Case, in_fresh_process, measure, show
    from detr.config import load_config
    from detr.devices import choose_device

    source, overrides = arguments.config or _DEFAULT_CONFIG, arguments.overrides
    if "=" in source and not Path(source).is_file():
        source, overrides = _DEFAULT_CONFIG, [source, *overrides]
    config = load_config(source, ["train.batch_size=1", *overrides])
    case = Case(config, tuple(arguments.size), arguments.boxes, choose_device(arguments.device))
    if arguments.runs < 1:
        raise InputError(f"--runs is {arguments.runs}. Give 1 or more.")
    check_outputs([(arguments.json, BENCHMARK)])

    if config.train.accumulate > 1:
        log.warning("The measured step has one micro-batch, whatever train.accumulate is.")

    figures = in_fresh_process(measure, case, arguments.runs, True)
    try:
        if arguments.reference:
            plain = deepcopy(case)
            plain.config.model.kernels = "reference"
            figures["reference"] = in_fresh_process(measure, plain, arguments.runs)
    finally:  # the definitions may not fit in memory where the kernels did
        show(figures)
        if arguments.json:
            write_json(arguments.json, figures)
