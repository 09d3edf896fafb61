"""`detr eval`."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from detr.cli.options import add_model_options, add_set_option, calling


def add_to(commands: Any) -> None:
    summary = "Score a model, or a file of detections, and show why it is wrong; or compare several."
    parser = commands.add_parser("eval", help=summary, description=summary)
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        nargs="*",
        help="a weights file, a run folder, a URL or a published model's name; others are compared with the first",
    )
    add(
        "--results",
        metavar="FILE",
        type=Path,
        action="append",
        help="score this COCO results file in place of a model; repeat it to compare",
    )
    add(
        "--data",
        metavar="PATH",
        help="the dataset's folder, annotation file or data.yaml; or [a,b] to join (default: a run's own)",
    )
    add("--split", default="val", help="the split to score (default: val)")
    add("--json", metavar="FILE", type=Path, help="write the figures to this file")
    add(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        help="write report.html, per_class.csv and metrics.json here",
    )
    add("--save-results", metavar="FILE", type=Path, help="write the detections in COCO's results format")
    add(
        "--max-detections",
        metavar="N",
        type=int,
        help="how many of a class on an image count in the COCO figures (default: 100, or more if the labels need it)",
    )
    add_set_option(parser)
    add("--processes", metavar="N", type=int, default=1, help="share the images among N processes, one a GPU")
    add_model_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    # Models and key=value may both stand anywhere.
    words = [*arguments.model, *arguments.overrides]
    arguments.overrides = [word for word in words if re.match(r"[\w.]+=", word) and not os.path.lexists(word)]
    arguments.model = [word for word in words if word not in arguments.overrides]
    calling("evaluate")(arguments)
