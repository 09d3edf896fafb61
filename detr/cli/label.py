"""`detr label`."""

import argparse
from typing import Any

from detr.cli.options import add_dataset_output, add_model_options, add_prediction_options
from detr.errors import InputError


def add_to(commands: Any) -> None:
    summary = "Have a model label images and videos, as a dataset to correct and train on."
    parser = commands.add_parser("label", help=summary, description=summary)
    add_prediction_options(parser)
    add_dataset_output(parser)
    parser.add_argument(
        "--every",
        metavar="SECONDS",
        type=float,
        default=1.0,
        help="between a video's frames (default: 1; 0 takes all)",
    )
    add_model_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from detr.api.inference import load
    from detr.api.labelling import Labeller
    from detr.data.writing.folder import refuse_occupied
    from detr.media.sources import find_sources

    if not arguments.every >= 0:
        raise InputError(f"--every is {arguments.every:g}. Give 0 or more seconds.")
    sources = find_sources(arguments.sources)
    refuse_occupied(arguments.output)
    predictor = load(
        arguments.model, device=arguments.device, backbone=arguments.backbone, precision=arguments.precision
    )
    options = {
        name: getattr(arguments, name) for name in ("threshold", "classes", "nms", "tile", "batch_size")
    }
    Labeller(predictor, **options).write(sources, arguments.output, arguments.format, every=arguments.every)
