"""`detr export`."""

from pathlib import Path
from typing import Any

from detr.cli.options import add_set_option, calling


def add_to(commands: Any) -> None:
    summary = "Write a model as one ONNX file, checked against PyTorch."
    parser = commands.add_parser("export", help=summary, description=summary)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a weights file, a run folder, a URL or a published model's name")
    add("-o", "--output", metavar="FILE.onnx", type=Path, required=True, help="the file to write")
    add(
        "--size",
        metavar=("H", "W"),
        type=int,
        nargs=2,
        help="fix the input's height and width (default: they follow each picture, as in the run)",
    )
    add(
        "--keep-aspect",
        action="store_true",
        help="a fixed size with room for the images of --data, or for any; with --size, pictures are scaled to fill it",
    )
    add(
        "--stretch", action="store_true", help="stretch every picture to a fixed size, which can cost much AP"
    )
    add("--dynamic", action="store_true", help="take batches of any size, and not one picture")
    add(
        "--raw",
        action="store_true",
        help="take a uint8 picture of any size, and give the detections in its pixels",
    )
    add("--fp16", action="store_true", help="compute the features in half precision, for a GPU")
    add("--portable", action="store_true", help="opset 13 and simple operators, for PPQ and NPU tool chains")
    add("--data", metavar="PATH", help="a dataset or a folder of photos on which to check the file")
    add("--backbone", metavar="IMPORT_PATH", help="your own backbone, if the model was trained with one")
    add_set_option(parser)
    parser.set_defaults(run=calling("export"))
