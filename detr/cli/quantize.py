"""`detr quantize`."""

from pathlib import Path
from typing import Any

from detr.cli.options import add_set_option, calling


def add_to(commands: Any) -> None:
    summary = "Make an exported model int8, within a measured loss of AP."
    parser = commands.add_parser("quantize", help=summary, description=summary)
    add = parser.add_argument
    add("model", metavar="FILE.onnx", help="a float model from `detr export`")
    add("--data", metavar="PATH", required=True, help="a dataset, or a folder of photos without labels")
    add("-o", "--output", metavar="OUT.onnx", type=Path, required=True, help="the file to write")
    add("--max-ap-drop", metavar="POINTS", type=float, default=1.0, help="the loss allowed (default: 1)")
    add("--split", default="val", help="the split on which the result is reported (default: val)")
    add("--calibration-images", metavar="N", type=int, default=32, help="how many calibrate (default: 32)")
    add("--symmetric", action="store_true", help="the form that TensorRT wants; it has not been run there")
    add("--json", metavar="FILE", type=Path, help="write the figures to this file")
    add_set_option(parser)
    parser.set_defaults(run=calling("quantize"))
