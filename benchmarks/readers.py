"""CPU seconds to open made-up datasets of each format, at two sizes, to show that the time grows linearly."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from detr.cli.printer import print_events
from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.io.events import show_table, silenced

SHAPES = ((2_500, 10), (10_000, 10), (1, 25_000), (1, 100_000))  # images, and boxes on each
Box = tuple[str, int, int]  # its class and its corner; each is 8 pixels square
Files = Callable[[list[str], list[Box]], dict[str, str]]


def labelme(names: list[str], boxes: list[Box]) -> dict[str, str]:
    shapes = [
        {"label": c, "points": [[x, y], [x + 8, y + 8]], "shape_type": "rectangle"} for c, x, y in boxes
    ]
    return {
        name.replace(".jpg", ".json"): json.dumps({"shapes": shapes, "imagePath": name}) for name in names
    }


def cvat(names: list[str], boxes: list[Box]) -> dict[str, str]:
    shapes = "".join(
        f'<box label="{c}" xtl="{x}" ytl="{y}" xbr="{x + 8}" ybr="{y + 8}"/>' for c, x, y in boxes
    )
    images = "".join(f'<image name="{name}" width="100" height="100">{shapes}</image>' for name in names)
    return {"annotations.xml": f"<annotations>{images}</annotations>"}


def label_studio(names: list[str], boxes: list[Box]) -> dict[str, str]:
    result = [
        {"value": {"x": x, "y": y, "width": 8, "height": 8, "rectanglelabels": [c]}} for c, x, y in boxes
    ]
    tasks = [
        {"data": {"image": f"/data/upload/1/0a1b2c3d-{name}"}, "annotations": [{"result": result}]}
        for name in names
    ]
    return {"project.json": json.dumps(tasks)}


def csv(names: list[str], boxes: list[Box]) -> dict[str, str]:
    rows = "".join(f"{name},{c},{x},{y},{x + 8},{y + 8}\n" for name in names for c, x, y in boxes)
    return {"boxes.csv": f"filename,class,xmin,ymin,xmax,ymax\n{rows}"}


def imagefolder(names: list[str], boxes: list[Box]) -> dict[str, str]:
    objects = {"bbox": [[x, y, 8, 8] for _, x, y in boxes], "categories": [c for c, _, _ in boxes]}
    return {
        "metadata.jsonl": "".join(
            json.dumps({"file_name": name, "objects": objects}) + "\n" for name in names
        )
    }


def seconds(files: Files, images: int, each: int) -> float:
    names = [f"{number}.jpg" for number in range(images)]
    boxes = [(f"class {number % 20}", number % 89, number % 83) for number in range(each)]
    with tempfile.TemporaryDirectory() as folder, silenced():
        Image.new("RGB", (100, 100)).save(first := Path(folder, names[0]))
        for name in names[1:]:
            Path(folder, name).hardlink_to(first)
        for name, text in files(names, boxes).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        started = time.process_time()
        dataset = open_dataset(DataConfig(root=folder))
        assert len(dataset.split("train").boxes) == images * each and not dataset.problems
        return time.process_time() - started


if __name__ == "__main__":
    print_events()
    show_table(
        ["format", *(f"{images:,} × {each:,}" for images, each in SHAPES)],
        [
            [files.__name__, *(f"{seconds(files, *shape):.2f}" for shape in SHAPES)]
            for files in (labelme, cvat, label_studio, csv, imagefolder)
        ],
    )
