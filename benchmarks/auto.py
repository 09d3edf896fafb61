"""What `detr train auto` reaches on each dataset, with nothing set but the data, the time and the seed.

Run it on an idle machine. Each finished run leaves its figures in its folder, and is not repeated.
"""

import argparse
import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from statistics import median

from accelerate import PartialState

import detr
from detr.cli.printer import print_events
from detr.config import DataConfig, read_config
from detr.data.datasets import open_dataset
from detr.evaluation.metrics import points
from detr.inference.predictor import Predictor
from detr.io.events import duration, show_table, silenced
from detr.structures.split import Split
from detr.training.planning.auto import Machine

TIMED_IMAGES = 10


def measure(data: Path, minutes: float, seed: int, run: Path) -> dict[str, str]:
    matrix_rate = Machine.measure(PartialState()).matrix_rate
    settings = {"data.root": data, "train.minutes": minutes, "train.seed": seed, "train.output_dir": run}
    started = time.monotonic()
    subprocess.run(
        [
            sys.executable,
            "-m",
            "detr",
            "train",
            "auto",
            *(f"{key}={value}" for key, value in settings.items()),
        ],
        check=True,
    )
    seconds = time.monotonic() - started

    # The last weights, since the best were picked for their score on the validation split.
    model = detr.load(run / "last.safetensors")
    dataset = open_dataset(DataConfig(root=str(data)))
    split = "test" if "test" in dataset.splits else "val"
    with silenced():
        scores = detr.evaluate(model, data, split=split)
    entries = map(json.loads, (run / "metrics.jsonl").read_text(encoding="utf-8").splitlines())
    return {
        "GFLOP/s": f"{matrix_rate / 1e9:.0f}",
        "time": duration(seconds),
        "epochs": f"{read_config(run / 'config.yaml').train.epochs:g}",
        "validation AP": points([entry["AP"] for entry in entries if "AP" in entry][-1]),
        "split": split,
        "AP": points(scores["AP"]),
        "95% interval": " to ".join(map(points, scores.interval or ())),
        "AP50": points(scores["AP50"]),
        "ms an image": f"{1000 * latency(model, dataset.split(split)):.0f}",
    }


def latency(model: Predictor, split: Split) -> float:
    """Seconds from a decoded picture to its detections."""
    times = []
    for index in range(min(TIMED_IMAGES, len(split))):
        picture, started = split.picture(index), time.perf_counter()
        model.predict(picture)
        times.append(time.perf_counter() - started)
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--minutes", type=float, nargs="+", default=[15])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    arguments = parser.parse_args()

    rows = []
    for seed, minutes, data in product(arguments.seeds, arguments.minutes, arguments.datasets):
        run = arguments.output / f"{data.name}-{minutes:g}-minutes-seed-{seed}"
        record = run / "benchmark.json"
        if not record.exists():
            record.write_text(json.dumps(measure(data, minutes, seed, run)), encoding="utf-8")
        figures = json.loads(record.read_text(encoding="utf-8"))
        rows.append([data.name, f"{minutes:g}", seed, *figures.values()])
        show_table(["dataset", "minutes", "seed", *figures], rows)


if __name__ == "__main__":
    print_events()
    main()
