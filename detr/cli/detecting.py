"""`detr eval`, `thresholds`, `predict`, `track`, `draw`, `label` and `serve`."""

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
    score.output("DIR", "write report.html, per_class.csv, metrics.json and suspects.csv here")
    score.add(
        "--suspects", "DIR", "write the images with suspect labels as a dataset, in --format", type=Path
    )
    score.dataset_format()
    score.add("--save-results", "FILE", "write the detections in COCO's results format", type=Path)
    score.add("--counts", "FILE", "write a spreadsheet of the objects found on each image", type=Path)
    score.threshold("the model's own; AP does not depend on it")
    meaning = "how many of a class on an image count in the COCO figures"
    score.count("--max-detections", f"{meaning} (default: 100, or more if the labels need it)")
    score.set_option()
    score.count("--processes", "share the images among N processes, one a GPU", 1)
    _add_running(score)

    summary = "Write a model with the thresholds for a precision, a recall, or the best counts."
    choose = Command(commands, "thresholds", calling("thresholds"), summary)
    choose.add("model", "MODEL", f"{MODEL}, or an export")
    choose.add("--min-precision", "P", "the most recall at this precision, such as 0.9", type=float)
    choose.add("--min-recall", "R", "the most precision at this recall", type=float)
    choose.switch("--counts", "the least error in the number of objects on an image")
    choose.output("NEW_MODEL", "a .safetensors or .onnx file", required=True)
    choose.add("--data", "PATH", f"{DATASET} (default: a run's own)")
    choose.add("--split", None, "the split to choose on (default: val)", default="val")
    choose.json()
    choose.set_option()
    _add_loading(choose)

    predict = Command(commands, "predict", calling("predict"), "Find objects in images and videos.")
    _add_sources(predict)
    _add_results(predict, "each picture")
    _add_running(predict)

    track = Command(
        commands, "track", calling("track"), "Follow the objects of a video, and count each once."
    )
    track.add("model", "MODEL", MODEL)
    track.add(
        "video", "VIDEO", "a file, a camera's number such as 0, or an rtsp://, rtmp:// or http(s):// stream"
    )
    for name, form, meaning in (
        ("line", "X1,Y1,X2,Y2", "count the crossings of this line, in each direction"),
        ("zone", "X1,Y1,X2,Y2,...", "count the visits to this polygon, or to the rectangle of two corners"),
    ):
        track.add(
            f"--{name}", form, f"{meaning}; repeat it for more", dest=f"{name}s", action="append", default=[]
        )
    _add_selection(track, "the model's own, or 0.5")
    _add_results(track, "the video, each line's two directions and each zone")
    _add_running(track)

    draw = Command(commands, "draw", calling("draw"), "Draw saved detections again, without the model.")
    draw.add("detections", "FILE.json", "from `detr predict --json` or `detr track --json`")
    draw.output("DIR", "the folder for the drawings (default: predictions)", default="predictions")
    _add_selection(draw, "0")
    _add_look(draw)

    summary = "Have a model label images and videos, as a dataset to correct and train on."
    label = Command(commands, "label", _label, summary)
    _add_sources(label, f"{MODEL}; with --top it may be none, or be left out before a single source", "*")
    label.count("--top", "write only the N most doubtful; or without a model, N varied ones")
    label.add("--data", "PATH", "with --top: a dataset whose images are left out (default: a run's own)")
    label.new_dataset()
    label.add(
        "--every", "SECONDS", "between a video's frames (default: 1; 0 takes all)", type=float, default=1.0
    )
    _add_running(label)

    summary = "Put a model behind HTTP, with a page to try it on and a backend for Label Studio."
    serve = Command(commands, "serve", calling("serve"), summary)
    serve.add("model", "MODEL", f"{MODEL}, or an export")
    serve.add(
        "--host",
        None,
        "0.0.0.0 lets other machines in, with a token (default: 127.0.0.1)",
        default="127.0.0.1",
    )
    serve.count("--port", "0 takes any that is free", 8000)
    serve.add(
        "--token", None, "what clients must send (default: $DETR_TOKEN, or a new one where it is needed)"
    )
    serve.add(
        "--label-studio", "URL", "the Label Studio whose images may be fetched, with $LABEL_STUDIO_API_KEY"
    )
    serve.count("--queue", "how many requests may wait", 64)
    for unit in ("megabytes", "megapixels"):
        serve.add(f"--max-{unit}", "N", "of a request's picture (default: 64)", type=float, default=64)
    serve.threshold("the model's own, or 0.5")
    _add_running(serve)


def _add_sources(command: Command, model: str = MODEL, count: str = "+") -> None:
    command.add("model", "MODEL", model)
    command.add("sources", "SOURCE", "an image, a video, a folder, or a pattern like 'a/*.jpg'", nargs=count)
    _add_selection(command, "the model's own, or 0.5")


def _add_selection(command: Command, threshold: str) -> None:
    command.threshold(threshold)
    command.add("--classes", "NAME", "keep only these classes", nargs="+", action="extend")


def _add_results(command: Command, counted: str) -> None:
    command.output("DIR", "the folder for drawings (default: predictions; none if a table is written)")
    command.json("the detections")
    command.add("--csv", "FILE", "write the detections as a spreadsheet", type=Path)
    command.add("--counts", "FILE", f"write a spreadsheet with a row for {counted}", type=Path)
    _add_look(command)


def _add_look(command: Command) -> None:
    meaning = "how objects are marked; blur hides them (default: boxes)"
    command.add("--style", None, meaning, choices=["boxes", "dots", "blur"], default="boxes")
    command.switch("--no-captions", "draw no names, scores or legend")
    command.switch("--no-legend", "draw no legend of the counts")


def _add_running(command: Command) -> None:
    meaning = (
        "drop a box that overlaps a better one of its class by more (default: the model's own; 1 is none)"
    )
    command.add("--nms", "IOU", meaning, type=float)
    meaning = "look at tiles of SIZE pixels, to find small objects (default: the model's own; 0 is none)"
    command.add("--tile", "SIZE", meaning, type=int)
    _add_loading(command)


def _add_loading(command: Command) -> None:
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


def _label(arguments: argparse.Namespace) -> None:
    if not arguments.sources:
        arguments.model, arguments.sources = None, [arguments.model]
    arguments.model = None if arguments.model == "none" else arguments.model
    calling("label")(arguments)
