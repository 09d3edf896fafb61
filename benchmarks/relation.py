"""What is `model.relation` worth to a trained D-FINE that never had it?

A small D-FINE learns the first dataset from an ImageNet ResNet. It is then fine-tuned on each dataset with and without
the bias, on the same samples in the same order. Finished runs are not repeated.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import detr
from detr.cli.printer import print_events
from detr.evaluation.metrics import points
from detr.io.events import show_table, silenced

SMALL_DFINE = {
    "model.backbone.name": "resnet18.a1_in1k",
    "model.backbone.frozen_stride": 4,
    "model.backbone.freeze_norm": True,
    "model.queries": 100,
    "model.denoising.queries": 50,
    "data.image_size": 288,
    "data.preset": "hflip",
    "data.plain_epochs": 0,
    "train.batch_size": 4,
    "train.lr_batch": None,
    "train.backbone_lr_factor": 0.25,
    "train.warmup_steps": 50,
    "train.schedule": "cosine",
    "train.decay_at": [0.5],
    "train.epochs": None,
    "train.eval_every": 1000,
}


def scores(data: Path, run: Path, settings: dict[str, Any]) -> list[str]:
    usual = {"data.root": data, "train.output_dir": run, "train.resume": True}
    result = detr.train("dfine_n", SMALL_DFINE | usual | settings)
    with silenced():
        found = detr.evaluate(result.last, data)
    return [str(result.steps), points(found["AP"]), points(found["AP50"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1])
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()

    first, start = arguments.datasets[0], arguments.output / "start"
    common = {"train.precision": arguments.precision}
    headers = ["dataset", "seed", "relation", "steps", "validation AP", "AP50"]
    rows = [
        [f"{first.name}, from ImageNet", 0, False, *scores(first, start, common | {"train.samples": 4000})]
    ]
    for seed, data, relation in product(arguments.seeds, arguments.datasets, (False, True)):
        show_table(headers, rows)
        settings = {
            "train.init_from": start / "last.safetensors",
            "train.samples": 2400,
            "train.seed": seed,
            "model.relation": relation,
        }
        run = arguments.output / f"{data.name}-seed-{seed}-{'with' if relation else 'without'}"
        rows.append([data.name, seed, relation, *scores(data, run, common | settings)])
    show_table(headers, rows)


if __name__ == "__main__":
    print_events()
    main()
