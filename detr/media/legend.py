"""A panel of colours and what they stand for, in a corner of a picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from detr.media.drawing import Colour, text_size_for
from detr.media.lettering import font_for, one_line

_MOST_LINES = 10
_MOST_OF_A_SIDE = 0.5


def draw_legend(
    picture: Image.Image, lines: Sequence[tuple[Colour, str]], boxes: np.ndarray | None = None
) -> None:
    """Where it covers the least of `boxes`, or else at the top left. A picture with no room for it gets none."""
    size = max(10, round(0.85 * text_size_for(picture)))
    pitch, margin = round(1.4 * size), size // 2
    room = min(_MOST_LINES, int((_MOST_OF_A_SIDE * picture.height - 2 * margin) // pitch))
    if not lines or room < min(2, len(lines)):
        return
    if len(lines) > room:
        lines = [*lines[: room - 1], ((128, 128, 128), f"and {len(lines) - room + 1} more")]
    texts = [one_line(text) for _, text in lines]
    width = pitch + 2 * margin + round(max(font_for(text, size).getlength(text) for text in texts))
    height = pitch * len(lines) + 2 * margin
    if width > _MOST_OF_A_SIDE * picture.width:
        return

    def covered(corner: tuple[int, int]) -> float:
        if boxes is None:
            return 0
        shared = np.minimum(boxes[:, 2:], np.add(corner, (width, height))) - np.maximum(boxes[:, :2], corner)
        return (shared.clip(0).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1)).sum()

    lefts, tops = (margin, picture.width - margin - width), (margin, picture.height - margin - height)
    left, top = min(((x, y) for y in tops for x in lefts), key=covered)
    pen = ImageDraw.Draw(picture, "RGBA")
    pen.rounded_rectangle((left, top, left + width, top + height), margin, fill=(20, 20, 20, 190))
    for row, ((colour, _), text) in enumerate(zip(lines, texts, strict=True)):
        middle = top + margin + (row + 0.5) * pitch
        pen.circle((left + margin + size / 2, middle), 0.4 * size, colour)
        pen.text((left + margin + pitch, middle), text, fill="white", font=font_for(text, size), anchor="lm")
