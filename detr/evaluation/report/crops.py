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
_CONTEXT = 1.6  # times the longer side of the boxes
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
    corners = xywh_to_corners(
        np.array([mistake.box] if mistake.other is None else [mistake.box, mistake.other])
    )
    corners = corners.clip(0, picture.size * 2)
    low, high = corners[:, :2].min(0), corners[:, 2:].max(0)
    side = min(max(_FEWEST_PIXELS, round(_CONTEXT * (high - low).max())), max(picture.size))
    room = np.subtract(picture.size, side)  # negative along a side that is shorter than the window
    start = np.rint(np.where(room < 0, room / 2, ((low + high - side) / 2).clip(0, room.clip(0)))).astype(int)
    window = Image.new("RGB", (side, side), BLANK)
    window.paste(picture, tuple((-start).tolist()))
    enlarged = window.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    corners = (corners - np.tile(start, 2)) * _SIDE / side
    return draw_boxes(enlarged, corners, np.arange(len(corners)), [""] * len(corners), PALETTE, stroke=2)
