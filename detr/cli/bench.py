"""`detr bench`."""

import argparse
from copy import deepcopy
from pathlib import Path
from typing import Any

from detr.errors import InputError
from detr.io.console import log
from detr.io.files import write_json
from detr.io.outputs import BENCHMARK, check_outputs

_DEFAULT_CONFIG, _DEFAULT_SIZE = "relation_detr", (800, 1216)


def add_to(commands: Any) -> None:
    summary = "Measure a model's latency, or the time and memory that training a config needs."
    parser = commands.add_parser("bench", help=summary, description=summary)
    add = parser.add_argument
    add(
        "config",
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
        default=_DEFAULT_SIZE,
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
    (_of_a_model if arguments.config and _names_a_model(arguments.config) else _of_a_config)(arguments)


def _names_a_model(source: str) -> bool:
    from detr.config.catalogue import PUBLISHED
    from detr.config.loading import shipped_configs

    path = Path(source).expanduser()
    if source in shipped_configs() or path.suffix.lower() in (".py", ".yaml", ".yml"):
        return False
    return (
        path.exists() or source in PUBLISHED or ("=" not in source and bool(path.suffix or path.parent.name))
    )


def _of_a_model(arguments: argparse.Namespace) -> None:
    from detr.api.latency import bench

    if arguments.overrides or arguments.reference:
        raise InputError("A model is timed as it is. Leave out key=value and --reference, or name a config.")
    check_outputs([(arguments.json, BENCHMARK)])
    size = None if arguments.size is _DEFAULT_SIZE else arguments.size
    figures = bench(arguments.config, size=size, device=arguments.device, backbone=arguments.backbone)
    if arguments.json:
        write_json(arguments.json, figures)


def _of_a_config(arguments: argparse.Namespace) -> None:
    from detr.benchmarks import Case, in_fresh_process, measure, show
    from detr.config import load_config
    from detr.runtime.devices import choose_device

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
