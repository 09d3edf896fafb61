"""Enlarged crops around single mistakes."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

import numpy as np
from PIL import Image

from detr.errors import InputError
from detr.evaluation.mistakes import Mistake
from detr.evaluation.report.gallery import BLANK, PALETTE, ReadPicture, data_url
from detr.media.drawing import draw_boxes
from detr.structures.detections import xywh_to_corners

_SIDE = 192
_CONTEXT, _SURROUNDINGS = 1.6, 3.5  # times the longer side of the boxes
_FEWEST_PIXELS = 32


def crops_of(mistakes: Iterable[Mistake], read: ReadPicture) -> dict[Mistake, str]:
    """As data: URLs. Each image is read once, and one that cannot be read gives no crops."""
    crops: dict[Mistake, str] = {}
    for image, own in groupby(sorted(mistakes, key=lambda each: each.image), key=lambda each: each.image):
        with suppress(InputError):
            picture = read(image)
            crops |= {each: data_url(_crop(picture, each)) for each in own}
    return crops


def _crop(picture: Image.Image, mistake: Mistake) -> Image.Image:
    drawn = {colour: box for colour, box in enumerate((mistake.box, mistake.other)) if box is not None}
    corners = xywh_to_corners(np.array(list(drawn.values())))
    others = np.zeros((0, 4)) if mistake.neighbours is None else mistake.neighbours
    corners = corners.clip(0, picture.size * 2)
    low, high = corners[:, :2].min(0), corners[:, 2:].max(0)
    context = _CONTEXT if mistake.neighbours is None else _SURROUNDINGS
    side = min(max(_FEWEST_PIXELS, round(context * (high - low).max())), max(picture.size))
    room = np.subtract(picture.size, side)  # negative along a side that is shorter than the window
    start = np.rint(np.where(room < 0, room / 2, ((low + high - side) / 2).clip(0, room.clip(0)))).astype(int)
    window = Image.new("RGB", (side, side), BLANK)
    window.paste(picture, tuple((-start).tolist()))
    enlarged = window.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    corners, others = (
        (each - np.tile(start, 2)) * _SIDE / side for each in (corners, xywh_to_corners(others))
    )
    others = others[((others[:, :2] < _SIDE) & (others[:, 2:] > 0)).all(1)]
    enlarged = draw_boxes(enlarged, others, np.zeros(len(others), int), [""] * len(others), [BLANK], stroke=1)
    return draw_boxes(enlarged, corners, np.array(list(drawn)), [""] * len(corners), PALETTE, stroke=2)
