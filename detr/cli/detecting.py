"""`detr eval`, `predict` and `label`."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from detr.cli.command import DATASET, MODEL, Command, calling


def add_to(commands: Any) -> None:
    summary = "Score a model, or a file of detections, and show why it is wrong; or compare several."
    score = Command(commands, "eval", _evaluate, summary)
    score.add("model", "MODEL", f"{MODEL}; others are compared with the first", nargs="*")
    meaning = "score this COCO results file in place of a model; repeat it to compare"
    score.add("--results", "FILE", meaning, type=Path, action="append")
    score.add("--data", "PATH", f"{DATASET} (default: a run's own)")
    score.add("--split", None, "the split to score (default: val)", default="val")
    score.json()
    score.output("DIR", "write report.html, per_class.csv and metrics.json here")
    score.add("--save-results", "FILE", "write the detections in COCO's results format", type=Path)
    meaning = "how many of a class on an image count in the COCO figures"
    score.count("--max-detections", f"{meaning} (default: 100, or more if the labels need it)")
    score.set_option()
    score.count("--processes", "share the images among N processes, one a GPU", 1)
    _add_running(score)

    predict = Command(commands, "predict", calling("predict"), "Find objects in images and videos.")
    _add_sources(predict)
    predict.output(
        "DIR", "the folder for drawn images and videos (default: predictions; none if --json is given)"
    )
    predict.json("the detections")
    predict.switch("--no-captions", "draw boxes without names and scores")
    _add_running(predict)

    summary = "Have a model label images and videos, as a dataset to correct and train on."
    label = Command(commands, "label", calling("label"), summary)
    _add_sources(label)
    label.new_dataset()
    label.add(
        "--every", "SECONDS", "between a video's frames (default: 1; 0 takes all)", type=float, default=1.0
    )
    _add_running(label)


def _add_sources(command: Command) -> None:
    command.add("model", "MODEL", MODEL)
    command.add("sources", "SOURCE", "an image, a video, a folder, or a pattern like 'a/*.jpg'", nargs="+")
    command.add("--threshold", "T", "the least score (default: the model's own, or 0.5)", type=float)
    command.add("--classes", "NAME", "keep only these classes", nargs="+", action="extend")


def _add_running(command: Command) -> None:
    meaning = (
        "drop a box that overlaps a better one of its class by more (default: the model's own; 1 is none)"
    )
    command.add("--nms", "IOU", meaning, type=float)
    meaning = "look at tiles of SIZE pixels, to find small objects (default: the model's own; 0 is none)"
    command.add("--tile", "SIZE", meaning, type=int)
    command.count("--batch-size", "images at once (default: 1 on a CPU, 4 on a GPU)")
    meaning = "cpu, cuda:N or mps; for an export also tensorrt or openvino (default: a GPU if there is one)"
    command.add("--device", None, meaning)
    meaning = "bf16 or fp16 for speed, or fp32 to turn TF32 off (default: float32, with TF32 on a GPU)"
    command.add("--precision", None, meaning, default="auto")
    command.backbone()


def _evaluate(arguments: argparse.Namespace) -> None:
    # Models and key=value may both stand anywhere.
    words = [*arguments.model, *arguments.overrides]
    arguments.overrides = [word for word in words if re.match(r"[\w.]+=", word) and not os.path.lexists(word)]
    arguments.model = [word for word in words if word not in arguments.overrides]
    calling("evaluate")(arguments)
