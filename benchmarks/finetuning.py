"""Does fine-tuning pay? Train on half of a dataset's classes, add the rest, and compare with ImageNet weights.

python benchmarks/finetuning.py DATASET OUTPUT_FOLDER
"""

import sys
from pathlib import Path
from statistics import mean

import detr
from detr.cli.printer import print_events
from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.io.events import show_table, silenced


def main(data: Path, output: Path) -> None:
    val = open_dataset(DataConfig(root=str(data))).split("val")
    names = [name for label, name in enumerate(val.classes.names) if (val.labels == label).any()]
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    start = {"train.init_from": output / "half"}
    runs = {
        "half": (3, {"data.classes": first}),
        "all, from half": (1, start),
        "all, from half, longer": (2, start),
        "all, from ImageNet": (1, {}),
        "all, from ImageNet, longer": (3, {}),
        "the rest alone, from half, keeping its classes": (
            1,
            start | {"data.classes": second, "train.keep_classes": True},
        ),
    }
    print(f"First half: {first}\nThe rest: {second}")
    rows = []
    for name, (epochs, settings) in runs.items():
        usual = {
            "data.root": data,
            "data.image_size": 224,
            "train.epochs": epochs,
            "train.eval_every": epochs,
        }
        result = detr.train(
            "relation_detr_small",
            usual | settings | {"train.output_dir": output / name, "train.resume": True},
        )
        with silenced():
            scores = detr.evaluate(result.last, data).metrics.per_class
        groups = (
            f"{100 * mean(scores[each].AP or 0 for each in group):.1f}" for group in (first, second, names)
        )
        rows.append([name, result.steps, *groups])
        show_table(["run", "steps", "AP, first half", "AP, the rest", "AP, all"], rows)


if __name__ == "__main__":
    print_events()
    main(Path(sys.argv[1]), Path(sys.argv[2]))
