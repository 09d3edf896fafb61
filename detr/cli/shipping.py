"""`detr export`, `quantize` and `bench`."""

import argparse
import os
from typing import Any

from detr.cli.command import MODEL, Command, calling

_TIMED_CONFIG = "relation_detr"


def add_to(commands: Any) -> None:
    summary = "Write a model as one ONNX file, checked against PyTorch."
    export = Command(commands, "export", calling("export"), summary)
    export.add("model", "MODEL", MODEL)
    export.output("FILE.onnx", "the file to write", required=True)
    export.size("fix the input's height and width (default: they follow each picture, as in the run)")
    meaning = "a fixed size with room for the images of --data, or for any"
    export.switch("--keep-aspect", f"{meaning}; with --size, pictures are scaled to fill it")
    export.switch("--stretch", "stretch every picture to a fixed size, which can cost much AP")
    export.switch("--dynamic", "take batches of any size, and not one picture")
    export.switch("--raw", "take a uint8 picture of any size, and give the detections in its pixels")
    export.switch("--fp16", "compute the features in half precision, for a GPU")
    export.switch("--portable", "opset 13 and simple operators, for PPQ and NPU tool chains")
    export.add("--data", "PATH", "a dataset or a folder of photos on which to check the file")
    export.threshold("the model's own")
    export.backbone()
    export.set_option()

    summary = "Make an exported model int8, within a measured loss of AP."
    quantize = Command(commands, "quantize", calling("quantize"), summary)
    quantize.add("model", "FILE.onnx", "a float model from `detr export`")
    quantize.add("--data", "PATH", "a dataset, or a folder of photos without labels", required=True)
    quantize.output("OUT.onnx", "the file to write", required=True)
    quantize.add("--max-ap-drop", "POINTS", "the loss allowed (default: 1)", type=float, default=1.0)
    quantize.add("--split", None, "the split on which the result is reported (default: val)", default="val")
    quantize.count("--calibration-images", "how many calibrate", 32)
    quantize.switch("--symmetric", "the form that TensorRT wants; it has not been run there")
    quantize.json()
    quantize.set_option()

    summary = "Measure a model's latency, or the time and memory that training a config needs."
    bench = Command(commands, "bench", _bench, summary)
    meaning = f"a run, weights or an export; or a config (default: {_TIMED_CONFIG})"
    bench.add("model", "MODEL|CONFIG", meaning, nargs="?", default=_TIMED_CONFIG)
    bench.overrides("such as train.batch_size=4 (default here: 1)")
    bench.size("of the picture (default: a model's own input; 800 1216 for a config)")
    bench.count("--boxes", "on each image", 7)
    bench.count("--runs", "each time is the shortest of N", 2)
    bench.switch("--reference", "measure again with model.kernels=reference")
    bench.add("--device", None, "cpu, cuda:N or mps (default: a GPU if there is one)")
    bench.backbone()
    bench.json()


def _bench(arguments: argparse.Namespace) -> None:
    if "=" in arguments.model and not os.path.lexists(arguments.model) and "://" not in arguments.model:
        arguments.model, arguments.overrides = _TIMED_CONFIG, [arguments.model, *arguments.overrides]
    calling("bench")(arguments)
