"""`model.queries` and `model.detections`: a model finds no more objects in one pass than the lesser of the two."""

import math

import numpy as np
from scipy.ndimage import correlate

from detr.console import log
from detr.structures.split import Split
from detr.training.auto.choices import Choices

_SPARE_QUERIES = 50
_MANY_QUERIES = 900  # beyond these, self-attention is too dear for more than a small margin
_USUAL_DETECTIONS = 300


def choose_queries(choices: Choices, train: Split, val: Split, least: int = 0) -> Choices:
    """For `auto`, which also takes fewer than its config has."""
    most, reason = _most_boxes(choices, train, val)
    queries = max(least, _room_for(most))
    return choices.choose(
        {"model.queries": queries, "model.detections": max(_USUAL_DETECTIONS, queries)}, reason
    )


def make_room_for_boxes(choices: Choices, train: Split, val: Split) -> Choices:
    """For any config: either key rises if an image has more boxes."""
    (most, reason), model = _most_boxes(choices, train, val), choices.config.model
    limits = {"model.queries": model.queries, "model.detections": model.detections}
    short = [key for key, limit in limits.items() if limit < most]
    for key in short:
        if not choices.leaves_open(key):
            log.warning("%s With your %s=%d, the model cannot find them all.", reason, key, limits[key])
    return choices.choose(dict.fromkeys(short, _room_for(most)), reason)


def _room_for(boxes: int) -> int:
    return 10 * math.ceil(min(1.5 * boxes + _SPARE_QUERIES, max(_MANY_QUERIES, 1.1 * boxes)) / 10)


def _most_boxes(choices: Choices, *splits: Split) -> tuple[int, str]:
    """In one pass of the model; and that as a sentence."""
    if tile := choices.config.data.tile_side:
        most = max(_most_in_a_tile(split, tile) for split in splits)
        return most, f"A tile has up to {most:,} boxes."
    most = max(int(split.box_counts().max()) for split in splits)
    return most, f"An image has up to {most:,} boxes."


def _most_in_a_tile(split: Split, tile: int) -> int:
    """An upper bound, by their centres: a tile lies within 5×5 cells of a quarter of its side."""
    most, counts = 0, split.box_counts()
    for image in np.argsort(-counts):
        if counts[image] <= most:
            break
        rows = split.rows(image)
        boxes = split.boxes[rows][~split.crowd[rows]]
        cells = ((boxes[:, :2] + boxes[:, 2:] / 2).clip(0) * 4 // tile).astype(np.int64)
        grid = np.zeros(cells.max(0) + 1, np.int64)
        np.add.at(grid, tuple(cells.T), 1)
        most = max(most, int(correlate(grid, np.ones((5, 5), np.int64), mode="constant").max()))
    return most
