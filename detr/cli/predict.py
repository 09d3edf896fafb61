"""`detr predict`."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from detr.cli.options import add_model_options, add_prediction_options
from detr.errors import InputError, RunError
from detr.io.console import log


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
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from detr.api.inference import load
    from detr.api.predict_files import counted, predict_files, without_earlier_outputs
    from detr.io.outputs import PREDICTIONS, check_outputs
    from detr.media.sources import find_sources

    json, output = arguments.json, arguments.output or (None if arguments.json else Path("predictions"))
    sources = find_sources(arguments.sources)
    if output:
        sources = without_earlier_outputs(sources, output)
    if json and json == output:
        raise InputError(f"--json and --output are both {json}. Name a file and a folder.")
    check_outputs([(json, PREDICTIONS)])
    predictor = load(
        arguments.model, device=arguments.device, backbone=arguments.backbone, precision=arguments.precision
    )
    options: dict[str, Any] = {
        name: getattr(arguments, name) for name in ("threshold", "classes", "nms", "tile", "batch_size")
    }
    predictor.stream([], **options)  # checks the options before anything is written
    tally = predict_files(
        partial(predictor.stream, **options),
        sources,
        output,
        json,
        contrast=predictor.settings.preprocessing.contrast,
        captions=arguments.captions,
    )

    amounts = ((tally.images, "image"), (tally.frames, "frame"))
    if seen := " and ".join(f"{count:,} {noun}{'s' * (count > 1)}" for count, noun in amounts if count):
        hint = "" if tally.found else " A lower --threshold shows less certain detections."
        log.info("Found %s in %s.%s", counted(tally.found), seen, hint)
        log.info("Wrote %s.", " and ".join(str(path) for path in (output, json) if path))
    if tally.unreadable:
        raise InputError(
            f"Could not read {len(tally.unreadable):,} of {len(sources):,} files, "
            f"first {tally.unreadable[0]}. Replace them or leave them out."
        )
    if tally.undrawn:
        raise RunError(
            f"The drawings of {len(tally.undrawn):,} files could not be written, first of {tally.undrawn[0]}. "
            "Name another --output."
        )
