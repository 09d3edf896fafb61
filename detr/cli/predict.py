"""`detr predict`."""

from pathlib import Path
from typing import Any

from detr.cli.options import add_model_options, add_prediction_options, calling


def add_to(commands: Any) -> None:
    summary = "Find objects in images and videos."
    parser = commands.add_parser("predict", help=summary, description=summary)
    add_prediction_options(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        help="the folder for drawn images and videos (default: predictions; none if --json is given)",
    )
    add("--json", metavar="FILE", type=Path, help="write the detections to this file")
    add("--no-captions", dest="captions", action="store_false", help="draw boxes without names and scores")
    add_model_options(parser)
    parser.set_defaults(run=calling("predict"))
