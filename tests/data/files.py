"""Small datasets in each format, and a plain view of what was read."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from detr.config import DataConfig
from detr.data.datasets import open_dataset, to_train_on, training_pool
from detr.tasks import SHAPE_TASKS
from detr.tasks.masks.polygons import rle_of
from detr.tasks.masks.rle import bitmap_of

WIDTH, HEIGHT = 80, 40
CLEAN = {"a": [("cat", 10, 10, 20, 10), ("dog", 40, 5, 30, 30)], "b": [("dog", 0, 0, 40, 20)]}


def picture(path, size=(WIDTH, HEIGHT), orientation=None, **options):
    """Noise that depends on the file's name and folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(f"{path.parent.name}/{path.name}".encode()))
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    Image.fromarray(rng.integers(256, size=(size[1], size[0], 3), dtype=np.uint8)).save(path, **options)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content, ensure_ascii=False)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def coco_document():
    boxes = [(image, box) for image, name in enumerate(CLEAN, 1) for box in CLEAN[name]]
    return {
        "info": {},
        "images": [
            {"id": image, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
            for image, name in enumerate(CLEAN, 1)
        ],
        "annotations": [
            {
                "id": row,
                "image_id": image,
                "category_id": 1 + (name == "dog"),
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
            }
            for row, (image, (name, *box)) in enumerate(boxes, 1)
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }


def write_coco(root, document=None, labels="annotations/instances_train2017.json", images="train2017"):
    for name in CLEAN:
        picture(root / images / f"{name}.jpg")
    return write(root / labels, document or coco_document())


def voc_text(name):
    objects = "".join(
        f"<object><name>{label}</name><difficult>0</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
        for label, x, y, w, h in CLEAN[name]
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>"
    return f"<annotation>\n<filename>{name}.jpg</filename>\n{size}\n{objects}</annotation>\n"


def write_voc(root, change=lambda text: text, labels="Annotations", images="JPEGImages"):
    for name in CLEAN:
        picture(root / images / f"{name}.jpg")
        write(root / labels / f"{name}.xml", change(voc_text(name)))


def yolo_text(name):
    return "".join(
        f"{int(label == 'dog')} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n"
        for label, x, y, w, h in CLEAN[name]
    )


def write_yolo(root, change=lambda text: text, labels="labels/train", images="images/train"):
    for name in CLEAN:
        picture(root / images / f"{name}.jpg")
        write(root / labels / f"{name}.txt", change(yolo_text(name)))


def load(root, outlines=False, **keys):
    return open_dataset(DataConfig(root=str(root), **keys), tasks=SHAPE_TASKS if outlines else ())


def training_splits(config, tasks=()):
    """What a run from scratch trains and validates on."""
    return to_train_on(training_pool(config, tasks=tasks).divide(), config)


def masks(split):
    pairs = zip(
        split.annotations.by_task["masks"].each(), split.sizes[split.box_images()].tolist(), strict=True
    )
    return [bitmap_of(rle_of(*pair)) for pair in pairs]


def mask_areas(split):
    return [int(mask.sum()) for mask in masks(split)]


def content(split):
    """In the form of CLEAN."""
    return {
        split.path(image).stem: [
            (split.classes.names[label], *np.round(box, 6).tolist())
            for label, box in zip(
                split.labels[split.rows(image)], split.boxes[split.rows(image)], strict=True
            )
        ]
        for image in range(len(split))
    }


def kinds(dataset):
    return sorted(problem.kind for problem in dataset.problems)


def assert_clean(dataset, *splits):
    assert list(dataset.splits) == list(splits or ["train"])
    assert dataset.problems == []
    for split in dataset.splits.values():
        assert content(split) == CLEAN


def snapshot(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}
