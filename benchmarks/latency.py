"""AP against latency on one dataset: `auto` under several limits, beside Ultralytics' nano model in the same time.

    python -m benchmarks.latency OUT DATASET PYTHON_WITH_ULTRALYTICS [--weights yolo26n.pt]

Ours are scored and timed as their `--raw` exports, with the shrinking of the dataset's pictures. The YOLO's export is
timed on its 640×640 input. Ultralytics is AGPL, so it runs in an environment of its own. Run this on an idle machine.
Each finished model leaves its score in OUT, and is not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import detr
from detr.cli.printer import print_events
from detr.config import DataConfig, read_config
from detr.data.datasets import open_dataset
from detr.deploy.latency import dearest_picture, latency_of_file, one_core_ms
from detr.evaluation.metrics import score
from detr.io.events import duration, show_table
from detr.runtime.processes import cores
from detr.structures.detections import DetectionTable, corners_to_xywh
from detr.structures.split import Split

SIDE, TURNS = 640, 5
YOLO = f"""
import json, pathlib, shutil, sys, torch
from ultralytics import YOLO
weights, minutes, cores = sys.argv[1:]
model = YOLO(weights)
model.add_callback("on_train_start", lambda _: torch.set_num_threads(int(cores)))  # it would leave one idle
model.train(data="data/data.yaml", time=float(minutes) / 60, imgsz={SIDE}, device="cpu", plots=False)
model = YOLO(model.trainer.best)
files = json.loads(pathlib.Path("files.json").read_bytes())
found = [model.predict(file, conf=0.001, verbose=False)[0].boxes.data.tolist() for file in files]
pathlib.Path("found.json").write_text(json.dumps(found))
shutil.copy(model.export(format="onnx", imgsz={SIDE}), "model.onnx")
"""


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "detr", *map(str, words)], check=True)


def yolo(folder: Path, split: Split, arguments: argparse.Namespace) -> dict[str, Any]:
    if not (folder / "data").exists():
        command("data", "convert", arguments.dataset, "--format", "yolo", "-o", folder / "data")
    files = [str(split.path(image).absolute()) for image in range(len(split))]
    (folder / "files.json").write_text(json.dumps(files), encoding="utf-8")
    subprocess.run(
        [arguments.python, "-c", YOLO, arguments.weights, str(arguments.minutes), str(cores())],
        cwd=folder,
        env=os.environ | {"YOLO_AUTOINSTALL": "false"},
        check=True,
    )
    each = [np.reshape(rows, (-1, 6)) for rows in json.loads((folder / "found.json").read_bytes())]
    rows, images = np.concatenate(each), np.repeat(np.arange(len(each)), list(map(len, each)))
    found = DetectionTable(
        images=images, boxes=corners_to_xywh(rows[:, :4]), scores=rows[:, 4], labels=rows[:, 5].astype(int)
    )
    return {"AP": score(split, found).figures["AP"]}


def ours(folder: Path, split: Split, arguments: argparse.Namespace, limit: float | None) -> dict[str, Any]:
    keys = {"data.root": arguments.dataset, "train.minutes": arguments.minutes, "train.output_dir": folder}
    keys |= {"train.latency_ms": round(limit)} if limit else {}
    started = time.monotonic()
    command("train", "auto", *(f"{key}={value}" for key, value in keys.items()))
    seconds = time.monotonic() - started
    # The last weights, since the best were picked for their score on the validation split.
    file = detr.export(folder / "last.safetensors", folder / "model.onnx", raw=True)
    return {"AP": detr.evaluate(file, arguments.dataset, split=split.name)["AP"], "time": duration(seconds)}


def least_ms(folders: list[Path], split: Split) -> list[float]:
    """The files take turns, since a shared machine's speed drifts."""

    def ms(folder: Path) -> float:
        graph = onnx.load(folder / "model.onnx")
        if not (config := folder / "config.yaml").exists():
            return one_core_ms(
                graph, {"images": np.random.default_rng(0).random((1, 3, SIDE, SIDE), np.float32)}
            )
        return latency_of_file(graph, dearest_picture(split, read_config(config).data.input_scale())).ms

    return np.min([[ms(folder) for folder in folders] for _ in range(TURNS)], axis=0).tolist()


def kept(folder: Path, measure: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    if not (record := folder / "benchmark.json").exists():
        record.write_text(json.dumps(measure(folder)), encoding="utf-8")
    return json.loads(record.read_bytes())


def draw(peer: dict[str, Any], own: list[dict[str, Any]], title: str, weights: str, file: Path) -> None:
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    start = "random weights" if weights.endswith(".yaml") else Path(weights).name
    for models, style, label in ((own, "o-", "detr train auto"), ([peer], "s", f"YOLO nano, from {start}")):
        points = [(each["ms"], 100 * each["AP"]) for each in models]
        axes.plot(*zip(*points, strict=True), style, label=label)
        for point in points:
            axes.annotate(f"{point[1]:.1f}", point, xytext=(0, 7), textcoords="offset points", ha="center")
    axes.set(title=title, xscale="log", xlabel="ms on one core, in ONNX Runtime", ylabel="AP")
    axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("python")
    parser.add_argument("--weights", default="yolo26n.pt", help="yolo26n.yaml starts from random ones")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument(
        "--shares", type=float, nargs="*", default=[0.5, 1], help="limits, of the YOLO's latency"
    )
    arguments = parser.parse_args()

    dataset = open_dataset(DataConfig(root=str(arguments.dataset)))
    split = dataset.split("test" if "test" in dataset.splits else "val")
    peer = kept(arguments.output / "yolo", partial(yolo, split=split, arguments=arguments))
    (peers_ms,) = least_ms([arguments.output / "yolo"], split)
    limits = {f"auto-{share:g}": share * peers_ms for share in sorted(arguments.shares)} | {"auto": None}
    own = {
        name: kept(arguments.output / name, partial(ours, split=split, arguments=arguments, limit=limit))
        for name, limit in limits.items()
    }
    models = {"yolo": peer} | own
    for each, ms in zip(
        models.values(), least_ms([arguments.output / name for name in models], split), strict=True
    ):
        each["ms"] = ms
    show_table(
        ["model", "time", f"{split.name} AP", "ms"],
        [
            [name, each.get("time", ""), f"{100 * each['AP']:.1f}", f"{each['ms']:.0f}"]
            for name, each in models.items()
        ],
    )
    title = f"{arguments.dataset.name}: {arguments.minutes:g} minutes of training on a CPU"
    draw(peer, list(own.values()), title, arguments.weights, arguments.output / "latency.png")


if __name__ == "__main__":
    print_events()
    main()
