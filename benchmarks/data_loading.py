"""Images a second that one worker makes with each preset: decoding, augmentation and collation.

python benchmarks/data_loading.py DATASET [--sizes 800 320] [--images 200]
"""

import argparse
import time

import torch

from detr.cli.printer import print_events
from detr.config import DataConfig
from detr.data.collate import Pad
from detr.data.datasets import open_dataset
from detr.data.loader import BatchMaker, BatchOrder
from detr.data.transforms.presets import PRESETS, build_augmentation
from detr.io.events import show_table
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from detr.structures.split import Split


def rate(split: Split, preset: str, side: int, images: int) -> float:
    """By CPU time, so that other work on the machine matters little."""
    config = DataConfig(preset=preset, image_size=side)
    size = Preprocessing(ShortSide(side, config.long_side))
    augmentation = build_augmentation(config, size)
    make = BatchMaker(split, augmentation, augmentation, 1, Pad(), size, seed=0)
    orders = [
        BatchOrder(0, start, [start % len(split), (start + 1) % len(split)]) for start in range(0, images, 2)
    ]
    make(orders[0])
    start = time.process_time()
    for order in orders:
        make(order)
    return 2 * len(orders) / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--sizes", type=int, nargs="+", default=[800, 320])
    parser.add_argument("--images", type=int, default=200)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    split = max(open_dataset(DataConfig(root=arguments.dataset)).splits.values(), key=len)
    rows = [
        [preset, *(f"{rate(split, preset, side, arguments.images):.0f}" for side in arguments.sizes)]
        for preset in PRESETS
    ]
    show_table(["preset", *(f"images/s at {side}" for side in arguments.sizes)], rows)


if __name__ == "__main__":
    print_events()
    main()
