"""The images with the most mistakes: the labels beside the detections."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from detr.errors import InputError
from detr.evaluation.confusion import Confusion
from detr.media.drawing import draw_boxes
from detr.structures.detections import xywh_to_corners

ReadPicture = Callable[[int], Image.Image]
"""From an image's place in the split to the picture on which its boxes were drawn."""

_IMAGES, _LONG_SIDE = 12, 720
_MOST_CAPTIONED = 500  # boxes. Among more, a caption finds no free place, and the search for one is slow.
_WRONG, _RIGHT, _CROWD = range(3)
PALETTE = ((240, 90, 20), (30, 130, 230), (150, 150, 150))
BLANK = (236, 238, 241)


@dataclass(frozen=True)
class WorstImage:
    name: str
    missed: int
    false_positives: int
    readable: bool  # if not, its boxes are drawn on grey
    labels_url: str  # each a data: URL of a JPEG
    detections_url: str


def data_url(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=82, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode('ascii')}"


def worst_images(confusion: Confusion, read: ReadPicture) -> list[WorstImage]:
    return [_drawn(confusion, read, *worst) for worst in confusion.worst_images(_IMAGES)]


def _drawn(confusion: Confusion, read: ReadPicture, image: int, missed: int, false: int) -> WorstImage:
    split, names = confusion.split, confusion.split.classes.names
    rows, mine = split.rows(image), np.flatnonzero(confusion.shown.images == image)
    mine = mine[np.argsort(-confusion.shown.scores[mine], kind="stable")]
    shown = confusion.shown[mine]
    # Without its file an image may have no known size either; then its boxes give one.
    extent = xywh_to_corners(np.vstack([split.boxes[rows], shown.boxes]))[:, 2:].max(0).clip(1)
    full = split.sizes[image][::-1] if split.sizes[image].min() > 0 else extent
    scale = _LONG_SIDE / full.max()
    size = max(1, round(full[0] * scale)), max(1, round(full[1] * scale))
    try:
        picture, readable = read(image).resize(size, Image.Resampling.BICUBIC), True
    except InputError:
        picture, readable = Image.new("RGB", size, BLANK), False

    def panel(boxes: np.ndarray, kinds: np.ndarray, captions: list[str]) -> str:
        order = np.argsort(kinds, kind="stable")  # mistakes on top
        # Among many boxes, the captions of the right ones would hide the picture.
        captioned = len(kinds) <= np.where(kinds == _RIGHT, 8, _MOST_CAPTIONED)
        captions = [captions[row] if captioned[row] else "" for row in order]
        return data_url(
            draw_boxes(picture, xywh_to_corners(boxes[order]) * scale, kinds[order], captions, PALETTE)
        )

    truth = panel(
        split.boxes[rows],
        np.select([split.crowd[rows], confusion.missed[rows]], [_CROWD, _WRONG], _RIGHT),
        [names[label] for label in split.labels[rows]],
    )
    detections = panel(
        shown.boxes,
        np.where(confusion.right[mine], _RIGHT, _WRONG),
        [f"{names[label]} {score:.2f}" for label, score in zip(shown.labels, shown.scores, strict=True)],
    )
    return WorstImage(
        name=split.path(image).name,
        missed=missed,
        false_positives=false,
        readable=readable,
        labels_url=truth,
        detections_url=detections,
    )
