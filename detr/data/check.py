"""Everything that can be learnt about a dataset before training on it."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from detr.data.box_sizes import median_boxes
from detr.data.datasets import Dataset
from detr.data.problems import Problem, summarise
from detr.data.splitting.copies import originals
from detr.data.splitting.identifying import identified, on_threads
from detr.io.events import log, show_table
from detr.media.images import UnreadableImage, read_image
from detr.structures.split import Split
from detr.tasks import SHAPE_TASKS

_SIZES = ("small", "medium", "large")
_AREA_LIMITS = (32**2, 96**2)  # COCO's


def examine(dataset: Dataset, queries: int | None) -> Dataset:
    """The dataset with the problems that only a look at every pixel and box shows.

    `queries` is the user's own limit. Any other rises to what the images need.
    """
    problems, splits = list(dataset.problems), {}
    for name, split in dataset.splits.items():
        faults = on_threads(partial(_fault, split), range(len(split)), f"Decoding {name} images")
        problems += [
            Problem("unreadable_image", name, file, fault)
            for file, fault in zip(split.files, faults, strict=True)
            if fault
        ]
        splits[name] = identified(split.select([image for image, fault in enumerate(faults) if not fault]))
        problems += _box_problems(splits[name], queries)
    # VOC's trainval repeats two splits on purpose.
    problems += _copies([split for name, split in splits.items() if name != "trainval"])
    if "train" in splits:
        counts = {name: split.class_counts() for name, split in splits.items()}
        for label in np.flatnonzero((sum(counts.values()) > 0) & (counts["train"] == 0)):
            problems.append(
                Problem("untrained_class", "train", dataset.config.root_name, dataset.classes.names[label])
            )
    return replace(dataset, splits=splits, problems=problems)


def report(dataset: Dataset) -> dict[str, Any]:
    return {
        "classes": list(dataset.classes.names),
        "splits": {name: _figures(split) for name, split in dataset.splits.items()},
        "problems": [asdict(problem) for problem in dataset.problems],
    }


def show_report(dataset: Dataset, examples: int) -> None:
    splits = report(dataset)["splits"]
    columns = ("images", "boxes", "empty_images", "ignored_boxes", *_SIZES, "median_side", "most_boxes")
    show_table(
        ["split", *(column.replace("_", " ") for column in columns)],
        [[name, *(f"{figures[column]:,}" for column in columns)] for name, figures in splits.items()],
    )
    # From the first split that has the class, which is usually the training split.
    medians = ChainMap(*(figures["median_box"] for figures in splits.values()))
    boxes = {name: f"{width:.0f}×{height:.0f}" for name, (width, height) in medians.items()}
    show_table(
        ["class", "id", *splits, "median box"],
        [
            [
                name,
                own,
                *(f"{figures['per_class'][name]:,}" for figures in splits.values()),
                boxes.get(name, "-"),
            ]
            for name, own in zip(dataset.classes.names, dataset.classes.ids, strict=True)
        ],
    )
    objects = sum(figures["boxes"] for figures in splits.values())
    for task in SHAPE_TASKS:
        if count := sum(figures[f"{task.label}s"] for figures in splits.values()):
            log.info(
                f"{count:,} of {objects:,} objects have {task.label}s. model.{task.name}=true trains on those too."
            )
    if "val" not in splits and "train" in splits:
        log.info("There is no validation split. Training will hold out a part of this one.")
    log.info(
        "%s", f"Problems:\n{summarise(dataset.problems, examples)}" if dataset.problems else "No problems."
    )


def _figures(split: Split) -> dict[str, Any]:
    counts, boxes = split.box_counts(), split.boxes[~split.crowd]
    by_size = np.bincount(np.digitize(split.areas[~split.crowd], _AREA_LIMITS), minlength=3)
    return {
        "images": len(split),
        "boxes": len(boxes),
        **{f"{task.label}s": int(split.labelled(task.name).sum()) for task in SHAPE_TASKS},
        "empty_images": int((counts == 0).sum()),
        "ignored_boxes": int(split.crowd.sum()),
        **dict(zip(_SIZES, by_size.tolist(), strict=True)),
        "median_side": round(float(np.median(np.sqrt(boxes[:, 2] * boxes[:, 3])))) if len(boxes) else 0,
        "most_boxes": int(counts.max(initial=0)),
        "per_class": dict(zip(split.classes.names, split.class_counts().tolist(), strict=True)),
        "median_box": {name: [round(w, 1), round(h, 1)] for name, (w, h) in median_boxes(split).items()},
    }


def _box_problems(split: Split, queries: int | None) -> list[Problem]:
    counts = split.box_counts()
    problems = [
        Problem(
            "crowded_image",
            split.name,
            split.files[image],
            f"{counts[image]:,} boxes for {queries:,} queries",
        )
        for image in np.flatnonzero(counts > (queries or np.inf)).tolist()
    ]
    rows, times = np.unique(np.c_[split.box_images(), split.labels, split.boxes], axis=0, return_counts=True)
    for image, label, *box in rows[times > 1].tolist():
        detail = "{} at x={:g} y={:g} w={:g} h={:g}".format(split.classes.names[int(label)], *box)
        problems.append(Problem("repeated_box", split.name, split.files[int(image)], detail))
    return problems


def _copies(splits: list[Split]) -> Iterator[Problem]:
    """Each is reported once, with an earlier image that it repeats."""
    for place, split in enumerate(splits):
        reported = np.zeros(len(split), bool)
        for earlier in (*splits[:place], split):
            found = originals(split, None if earlier is split else earlier)
            kind = "duplicate_image" if earlier is split else "leaked_image"
            for image in np.flatnonzero((found >= 0) & ~reported).tolist():
                yield Problem(
                    kind,
                    split.name,
                    split.files[image],
                    f"a copy of {earlier.files[found[image]]} in {earlier.name}",
                )
            reported |= found >= 0


def _fault(split: Split, image: int) -> str | None:
    try:
        read_image(split.files[image], contrast=split.contrast)
    except UnreadableImage as error:
        return error.reason
    return None
