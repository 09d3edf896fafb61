"""`detr label`."""

from typing import Any

from detr.cli.options import add_dataset_output, add_model_options, add_prediction_options, calling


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
    parser.set_defaults(run=calling("label"))
