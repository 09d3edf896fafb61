"""Other ways than boxes to mark objects on a picture."""

from typing import Literal, get_args

import numpy as np
from PIL import Image, ImageDraw

from detr.errors import InputError
from detr.media.drawing import colour_of, inside, stroke_for

Style = Literal["boxes", "dots", "blur"]

_MARGIN = 0.1  # of a side, since a box may be a little off
_CELLS = 3  # along a blurred box's longer side


def check_style(style: str) -> None:
    if style not in get_args(Style):
        raise InputError(f"The style cannot be {style!r}. Choose from {', '.join(get_args(Style))}.")


def draw_dots(image: Image.Image, corners: np.ndarray, labels: np.ndarray) -> Image.Image:
    """A copy with a dot in the middle of each box. Its rim shows on any ground."""
    picture = image.convert("RGB")
    pen, boxes = ImageDraw.Draw(picture), inside(picture, corners)
    typical = np.median((boxes[:, 2:] - boxes[:, :2]).min(1)) if len(boxes) else 0
    radius = max(2, round(np.clip(typical / 4, 0.7 * stroke_for(picture), 2.5 * stroke_for(picture))))
    for (x, y), label in zip(((boxes[:, :2] + boxes[:, 2:]) // 2)[::-1].tolist(), labels[::-1], strict=True):
        pen.circle((x, y), radius, colour_of(int(label)), "white", radius // 4)
    return picture


def blurred(image: Image.Image, corners: np.ndarray) -> Image.Image:
    """A copy in which each box keeps only a few mean colours. An ordinary blur could be undone."""
    picture = image.convert("RGB")
    margins = _MARGIN * (corners[:, 2:] - corners[:, :2]) + 1
    for left, top, right, bottom in inside(picture, corners + np.hstack([-margins, margins])).tolist():
        part = picture.crop((left, top, right + 1, bottom + 1))
        cells = [max(1, round(_CELLS * side / max(part.size))) for side in part.size]
        means = part.resize((cells[0], cells[1]), Image.Resampling.BOX)
        picture.paste(means.resize(part.size, Image.Resampling.BICUBIC), (left, top))
    return picture
