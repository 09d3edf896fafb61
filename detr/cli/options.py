"""The options that several commands share, and the way from options to a function of `detr`."""

import argparse
from collections.abc import Callable
from pathlib import Path

import detr


def calling(function: str, *but: str) -> Callable[[argparse.Namespace], None]:
    """A command whose options are that function's arguments. It is imported only when the command runs."""

    def run(arguments: argparse.Namespace) -> None:
        given = {name: value for name, value in vars(arguments).items() if name not in ("run", *but)}
        getattr(detr, function)(**given)

    return run


def add_set_option(parser: argparse.ArgumentParser) -> None:
    """`parse` adds these to `overrides`."""
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="a config key, such as data.skip_unreadable=true",
    )
    parser.set_defaults(overrides=[])


def add_dataset_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder"
    )
    parser.add_argument(
        "--format", choices=["coco", "yolo", "voc", "label_studio"], default="coco", help="(coco)"
    )


def add_prediction_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a weights file, a run folder, a URL or a published model's name")
    add(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="an image, a video, a folder, or a pattern like 'a/*.jpg'",
    )
    add("--threshold", metavar="T", type=float, help="the least score (default: the model's own, or 0.5)")
    add("--classes", metavar="NAME", nargs="+", action="extend", help="keep only these classes")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--nms",
        metavar="IOU",
        type=float,
        help="drop a box that overlaps a better one of its class by more (default: the model's own; 1 is none)",
    )
    add(
        "--tile",
        metavar="SIZE",
        type=int,
        help="look at tiles of SIZE pixels, to find small objects (default: the model's own; 0 is none)",
    )
    add("--batch-size", metavar="N", type=int, help="images at once (default: 1 on a CPU, 4 on a GPU)")
    add(
        "--device",
        help="cpu, cuda:N or mps; for an export also tensorrt or openvino (default: a GPU if there is one)",
    )
    add(
        "--precision",
        default="auto",
        help="bf16 or fp16 for speed, or fp32 to turn TF32 off (default: float32, with TF32 on a GPU)",
    )
    add("--backbone", metavar="IMPORT_PATH", help="your own backbone, if the model was trained with one")
