"""Pictures of bars that lie in all directions, each with a rotated box and a keypoint near either end."""

import numpy as np
from PIL import Image, ImageDraw

from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.structures.quadrilaterals import of_sides
from detr.tasks import SHAPE_TASKS
from tests.data.files import write

COLOURS = {"left_end": (255, 0, 0), "right_end": (0, 0, 255)}


def write_bars(root, counts, size=(96, 96), seed=0):
    """`size` is a width and a height. One bar lies on each half of a picture."""
    rng, (width, height) = np.random.default_rng(seed), size
    for split, count in counts.items():
        images, objects = [], []
        (root / split).mkdir(parents=True)
        for image in range(1, count + 1):
            pen = ImageDraw.Draw(picture := Image.new("RGB", size, (0, int(rng.integers(60)), 0)))
            for x in (0.26, 0.74):
                length = width * rng.uniform(0.34, 0.42)
                box = [
                    x * width,
                    height * rng.uniform(0.35, 0.65),
                    length,
                    0.4 * length,
                    rng.uniform(-180, 180),
                ]
                corners = of_sides(box)
                ends = corners.mean(0) + np.outer((-0.3, 0.3), corners[1] - corners[0])
                pen.polygon((corners - 0.5).ravel().tolist(), (0, 255, 0))
                for end, colour in zip(ends - 0.5, COLOURS.values(), strict=True):
                    pen.circle(end.tolist(), 0.12 * length, colour)
                objects.append(
                    {
                        "id": len(objects) + 1,
                        "image_id": image,
                        "category_id": 1,
                        "bbox": [*corners.min(0), *np.ptp(corners, axis=0)],
                        "rotated": box,
                        "keypoints": np.c_[ends, (2, 2)].ravel().tolist(),
                    }
                )
            picture.save(root / split / f"{split}{image}.png")
            images.append({"id": image, "file_name": f"{split}{image}.png", "width": width, "height": height})
        categories = [{"id": 1, "name": "bar", "keypoints": list(COLOURS), "skeleton": [[1, 2]]}]
        document = {"images": images, "annotations": objects, "categories": categories}
        write(root / "annotations" / f"instances_{split}.json", document)
    return root


def opened(root, *asked):
    return open_dataset(
        DataConfig(root=str(root)),
        tasks=[task.asked() if task.name in asked else task for task in SHAPE_TASKS],
    )


def shapes(root, task, *asked):
    return opened(root, *asked).splits["train"].annotations.by_task.get(task)


def corner_gap(found, expected):
    """The largest distance from a corner to the nearest one of its partner."""
    return (
        np.abs(np.asarray(found)[..., None, :] - np.asarray(expected)[..., None, :, :]).max(-1).min(-1).max()
    )
