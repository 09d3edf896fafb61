"""Time and memory to open a made-up dataset of COCO's size, or a multiple, and what a worker adds (Linux).

python benchmarks/data_reading.py FOLDER [--scale 10] [--polygons]

FOLDER is filled on the first run and reused after. Its images are hard links to a few real JPEG files.
"""

import argparse
import json
import multiprocessing
import resource
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.structures.split import Split

IMAGES, BOXES, POINTS = 118_000, 860_000, 28
LINKS = 50_000  # to one file; ext4 allows 65,000


def write_dataset(folder: Path, scale: float, polygons: bool) -> None:
    images, boxes, rng = round(IMAGES * scale), round(BOXES * scale), np.random.default_rng(0)
    (folder / "train2017").mkdir(parents=True)
    for image in range(images):
        path = folder / "train2017" / f"{image:012}.jpg"
        if image % LINKS:
            path.hardlink_to(path.with_stem(f"{image - image % LINKS:012}"))
        else:
            Image.effect_noise((640, 480), 20).convert("RGB").save(path)
    outline = json.dumps([rng.uniform(0, 480, 2 * POINTS).round(2).tolist()] if polygons else [])
    with (folder / "instances_train2017.json").open("w", encoding="utf-8") as file:
        categories = json.dumps([{"id": n, "name": f"class {n}"} for n in range(1, 81)])
        entries = (f'{{"id":{n},"file_name":"{n:012}.jpg","height":480,"width":640}}' for n in range(images))
        file.write(f'{{"categories":{categories},"images":[{",".join(entries)}],"annotations":[')
        for row, image in enumerate(rng.integers(images, size=boxes)):
            x, y, width, height = rng.uniform(1, 240, 4).round(2).tolist()
            file.write(
                f'{"," * bool(row)}{{"segmentation":{outline},"area":{width * height / 2:.4f},"iscrowd":0,'
                f'"image_id":{image},"bbox":[{x},{y},{width},{height}],'
                f'"category_id":{row % 80 + 1},"id":{row}}}'
            )
        file.write("]}")


def worker_megabytes(split: Split, start_method: str) -> list[float]:
    """A worker's private memory after its first batch, and after it has read every box."""
    from detr.data.workers import Workers

    workers = Workers(Reader(split), 1, start_method, pin=False)
    try:
        sizes = []
        for job in (1, len(split)):
            list(workers.run([job]))
            (child,) = multiprocessing.active_children()
            memory = psutil.Process(child.pid).memory_full_info()
            sizes.append(memory.uss / 1e6)
        return sizes
    finally:
        workers.close()


class Reader:
    def __init__(self, split: Split) -> None:
        self.split = split

    def __call__(self, images: int) -> int:
        split = self.split
        return sum(
            len(split.files[i])
            + len(split.boxes[split.rows(i)].tobytes())
            + len(split.labels[split.rows(i)].tobytes())
            for i in range(images)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument(
        "--polygons", action="store_true", help="give each box an outline, as COCO's files do"
    )
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        writer = multiprocessing.Process(
            target=write_dataset, args=(arguments.folder, arguments.scale, arguments.polygons)
        )
        writer.start()  # apart, so that its memory is not counted
        writer.join()

    wall, cpu = time.perf_counter(), time.process_time()
    split = open_dataset(DataConfig(root=str(arguments.folder))).split("train")
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    size = (arguments.folder / "instances_train2017.json").stat().st_size
    print(f"{len(split):,} images, {len(split.boxes):,} boxes, {size / 1e6:.0f} MB of JSON")
    print(f"opened in {cpu:.1f} s of CPU time ({wall:.1f} s on the clock)")
    peak, kept = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, psutil.Process().memory_info().rss
    print(f"memory: {peak / 1e6:.0f} MB at the peak, {kept / 1e6:.0f} MB afterwards")
    print(
        "a forked worker's own memory: {:.0f} MB, and {:.0f} MB after reading every box".format(
            *worker_megabytes(split, "fork")
        )
    )


if __name__ == "__main__":
    main()
