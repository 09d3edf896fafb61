"""Datasets and scores for the figures in docs/labelling.md. DATA is as `detr data convert` writes it.

python -m benchmarks.few_labels tenth DATA OUT      keeps a tenth of the training labels, and the rest as OUT-rest
python -m benchmarks.few_labels spoil DATA OUT      spoils 5% of the training labels, evenly by kind
python -m benchmarks.few_labels caught OUT CSV      how many of those the top suspects of that number hold
python -m benchmarks.few_labels masks DATA OUTLINED the mean IoU of the validation objects' masks
"""

import csv
import json
import random
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco
from pycocotools.coco import COCO

KINDS = ("missing", "spurious", "class", "box")


def labels_in(folder: str, split: str = "train") -> Path:
    return Path(folder, "annotations", f"instances_{split}.json")


def iou(box: Any, others: Any) -> float:
    return coco.iou([list(box)], others, [0] * len(others)).max() if len(others) else 0


def tenth(data: str, out: str) -> None:
    labels = json.loads(labels_in(shutil.copytree(data, out)).read_bytes())
    kept = {
        image["id"] for image in random.Random(0).sample(labels["images"], round(len(labels["images"]) / 10))
    }
    Path(f"{out}-rest").mkdir()
    for image in labels["images"]:
        if image["id"] not in kept:
            shutil.move(Path(out, "train", image["file_name"]), f"{out}-rest")
    labels["images"] = [image for image in labels["images"] if image["id"] in kept]
    labels["annotations"] = [each for each in labels["annotations"] if each["image_id"] in kept]
    labels_in(out).write_text(json.dumps(labels), encoding="utf-8")


def spoil(data: str, out: str) -> None:
    """A spurious box is a label's copy on a free place. A badly placed one keeps an IoU of 0.3 to 0.6."""
    labels, rng = json.loads(labels_in(shutil.copytree(data, out)).read_bytes()), np.random.default_rng(0)
    images, objects = {image["id"]: image for image in labels["images"]}, labels["annotations"]
    classes, planted = sorted({each["category_id"] for each in objects}), []
    for number, each in enumerate(rng.permutation(objects)[: len(objects) // 80 * 4]):
        kind, image, box = KINDS[number % 4], images[each["image_id"]], np.array(each["bbox"])
        size, each["segmentation"] = np.array([image["width"], image["height"]]), []
        if kind == "missing":
            objects.remove(each)
        elif kind == "class":
            each["category_id"] = int(rng.choice([own for own in classes if own != each["category_id"]]))
        elif kind == "spurious":
            taken = [own["bbox"] for own in objects if own["image_id"] == image["id"]]
            tries = [
                [*(rng.random(2) * (size - box[2:] * shrink)), *box[2:] * shrink]
                for shrink in np.linspace(1, 0.2, 200)
            ]
            free = next((own for own in tries if iou(own, taken) < 0.1), tries[-1])
            objects.append(each := each | {"id": 10**7 + number, "bbox": list(map(float, free))})
        else:
            while not 0.3 <= iou(each["bbox"], [box.tolist()]) <= 0.6:
                corners = np.array([box[:2], box[:2] + box[2:]]) + rng.normal(0, 0.25, (2, 2)) * box[2:]
                low, high = np.sort(corners.clip(0, size), axis=0)
                each["bbox"] = [*low.tolist(), *(high - low).tolist()]
        planted.append({"kind": kind, "file": image["file_name"], "bbox": each["bbox"]})
    labels_in(out).write_text(json.dumps(labels), encoding="utf-8")
    Path(f"{out}-planted.json").write_text(json.dumps(planted), encoding="utf-8")


def caught(out: str, suspects: str) -> None:
    """An error is caught by a suspect of its kind, on its box."""
    planted = json.loads(Path(f"{out}-planted.json").read_bytes())
    with Path(suspects).open(encoding="utf-8-sig", newline="") as file:
        top = list(csv.DictReader(file))[: len(planted)]
    found: Counter[str] = Counter()
    for error in planted:
        own = [row for row in top if (Path(row["file"]).name, row["kind"]) == (error["file"], error["kind"])]
        boxes = [[float(row[key]) for key in ("x", "y", "width", "height")] for row in own]
        found[error["kind"]] += int(iou(error["bbox"], boxes) >= 0.5)
    shares = ", ".join(f"{kind} {4 * found[kind] / len(planted):.0%}" for kind in KINDS)
    print(f"{found.total()} of {len(planted)}, {found.total() / len(planted):.0%}: {shares}")


def masks(data: str, outlined: str) -> None:
    truth, made = (COCO(labels_in(each, "val")) for each in (data, outlined))
    pairs = zip(truth.dataset["annotations"], made.dataset["annotations"], strict=True)
    ious = [
        coco.iou([truth.annToRLE(a)], [made.annToRLE(b)], [0]).item() for a, b in pairs if not a["iscrowd"]
    ]
    print(f"Mean IoU {np.mean(ious):.3f} over {len(ious)} objects.")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
