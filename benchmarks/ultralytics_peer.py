"""Ultralytics' smallest model for rotated boxes or keypoints, trained on a run's own images and scored as it is.

    python -m benchmarks.ultralytics_peer RUN OUT PYTHON_WITH_ULTRALYTICS MINUTES SPLIT [key=value of its train ...]

RUN only needs its config.yaml. Ultralytics is AGPL, so it runs in an environment of its own. It starts from random
weights, unless model=FILE names others. Its last validation comes on top of its time.
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

import detr
from detr.cli.printer import print_events
from detr.data.datasets import training_pool
from detr.data.writing.convert import copied_into
from detr.data.writing.labels import write_yolo
from detr.runs.folder import RunFolder
from detr.tasks import tasks_of

PEER = """
import json, sys, torch
from ultralytics import YOLO
files, results, options = json.load(sys.stdin)
threads = torch.get_num_threads()
model = YOLO(options.pop("model"))
model.add_callback("on_train_batch_start", lambda _: torch.set_num_threads(threads))
model.train(**options)
model, rows = YOLO(model.trainer.last), []
for file in files:
    (found,) = model.predict(file, conf=0.001, imgsz=options["imgsz"], verbose=False)
    boxes = found.obb if found.boxes is None else found.boxes
    for row, (x, y, right, bottom) in enumerate(boxes.xyxy.tolist()):
        own = {"file": file, "name": found.names[int(boxes.cls[row])], "score": float(boxes.conf[row])}
        own["bbox"] = [x, y, right - x, bottom - y]
        if found.boxes is None:
            own["rotated"] = (boxes.xywhr[row] * torch.tensor([1, 1, 1, 1, 180 / torch.pi])).tolist()
        else:
            own["keypoints"] = found.keypoints.data[row].flatten().tolist()
        rows.append(own)
json.dump(rows, open(results, "w"))
"""


def main(run: str, output: str, python: str, minutes: str, split: str, *keys: str) -> None:
    config, folder = RunFolder(Path(run)).read_config(), Path(output).absolute()
    (task,) = tasks = tasks_of(config.model)
    pool = training_pool(config.data, tasks=tasks)
    sides = pool.divide()  # without the training images that are copies of others
    # It would spend its time on validating after each epoch, and picks no better weights by it in so short a run.
    splits = [sides.train, replace(sides.val.select(range(4)), name="val")]
    write_yolo(copied_into(folder / "data", splits, "yolo"), folder / "data")
    for file in (folder / "data" / "labels").rglob("*.txt") if task.gives_corners else ():
        if file.stat().st_size:  # it drops an image on which a corner juts out
            rows = np.loadtxt(file, ndmin=2)
            np.savetxt(file, np.c_[rows[:, 0], rows[:, 1:].clip(0, 1)], "%.6g")

    options = {
        "model": f"yolo26n-{'obb' if task.gives_corners else 'pose'}.yaml",
        "data": str(folder / "data" / "data.yaml"),
        "time": float(minutes) / 60,
        "imgsz": 640,
        "project": str(folder),
        "plots": False,
    } | {key: yaml.safe_load(value) for key, _, value in (each.partition("=") for each in keys)}
    scored = pool.test if split == "test" and pool.test else sides.val
    given = json.dumps([list(scored.files), str(results := folder / "results.json"), options])
    environment = os.environ | {"YOLO_OFFLINE": "true"}
    subprocess.run([python, "-c", PEER], input=given, text=True, cwd=folder, env=environment, check=True)
    detr.evaluate(data=config.data.root, results=results, split=split, show=True)


if __name__ == "__main__":
    print_events()
    main(*sys.argv[1:]) if len(sys.argv) > 5 else sys.exit(__doc__)
