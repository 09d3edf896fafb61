"""Boxes and captions on a picture."""

import colorsys
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from detr.media.lettering import font_for, one_line

Colour = tuple[int, int, int]
Rectangle = tuple[int, int, int, int]

_MASK_OPACITY = 110  # of 255
_SIDES_A_STROKE = 12
_FAR = 1e6  # pixels
_SMALL_BOX = 4  # times the area of a caption, which would then hide a good part of it
_GOLDEN_TURN = 0.381966  # of the colour wheel: however many labels there are, neighbours stay far apart


def colour_of(label: int) -> Colour:
    saturation, value = ((0.85, 1.0), (0.9, 0.78), (0.55, 1.0))[label // 5 % 3]
    red, green, blue = colorsys.hsv_to_rgb((0.58 + label * _GOLDEN_TURN) % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def stroke_for(picture: Image.Image) -> int:
    return max(1, round((picture.width * picture.height) ** 0.5 / 300))


def text_size_for(picture: Image.Image) -> int:
    return max(10, round((picture.width * picture.height) ** 0.5 / 48))


def inside(picture: Image.Image, corners: np.ndarray) -> np.ndarray:
    """(n, 4) as pixels of the picture, whatever the values and their order."""
    points = np.sort(np.nan_to_num(np.asarray(corners, float)).reshape(-1, 2, 2), axis=1)
    return points.clip(0, (picture.width - 1, picture.height - 1)).round().astype(int).reshape(-1, 4)


def draw_masks(
    image: Image.Image, masks: Iterable[tuple[np.ndarray, tuple[int, int]]], labels: Iterable[int]
) -> Image.Image:
    """A copy of `image`, tinted in the labels' colours. Each mask is a bool patch, with its top and left."""
    picture = image.convert("RGB")
    for (patch, (top, left)), label in zip(masks, labels, strict=True):
        if patch.size:
            picture.paste(
                colour_of(int(label)), (left, top), Image.fromarray(patch * np.uint8(_MASK_OPACITY))
            )
    return picture


def draw_boxes(
    image: Image.Image,
    corners: np.ndarray,
    labels: np.ndarray,
    captions: Sequence[str],
    palette: Sequence[Colour] | None = None,
    stroke: int | None = None,
    rotated: np.ndarray | None = None,
) -> Image.Image:
    """A copy of `image` with the (n, 4) boxes x1, y1, x2, y2 drawn in their labels' colours. Those of `rotated`
    (n, 4, 2) that are not NaN take their place.

    Earlier boxes come out on top. A caption is left out if it is empty, or if it has no place
    that is clear of earlier captions and of all small boxes.
    """
    picture = image.convert("RGB")
    pen = ImageDraw.Draw(picture, "RGBA")
    corners = inside(picture, corners)
    boxes, sides = corners.tolist(), (corners[:, 2:] - corners[:, :2]).min(1)
    colours = [palette[label] if palette else colour_of(int(label)) for label in labels]
    # In proportion to the picture, unless the objects are too small for that.
    strokes = (sides / _SIDES_A_STROKE).round().clip(1, stroke_for(picture)).astype(int).tolist()
    typical = float(np.median(sides)) if len(sides) else 0
    text_size = max(10, round(min(text_size_for(picture), max(0.6 * typical, text_size_for(picture) / 3))))

    anchors = list(boxes)  # of the captions
    for row in reversed(range(len(boxes))):
        if rotated is None or not (np.abs(rotated[row]) < _FAR).all():
            pen.rectangle(boxes[row], outline=colours[row], width=stroke or strokes[row])
        else:
            points = [(round(x), round(y)) for x, y in rotated[row].tolist()]
            pen.line([*points, *points[:2]], colours[row], stroke or strokes[row], "curve")
            anchors[row] = min(points, key=lambda point: point[::-1]) * 2

    spans = np.reshape(boxes, (-1, 4)) + np.array([0, 0, 1, 1])  # to past the last pixel, as a tag's do
    areas = (spans[:, 2:] - spans[:, :2]).prod(1)
    tags = np.zeros((0, 4), int)
    for box, colour, caption in zip(anchors, colours, captions, strict=True):
        if not (text := one_line(caption)):
            continue
        font = font_for(text, text_size)
        margin = text_size // 4
        size = round(font.getlength(text)) + 2 * margin, round(text_size * 1.35)
        taken = np.vstack([tags, spans[areas < _SMALL_BOX * size[0] * size[1]]])
        if tag := _free_place(box, size, picture.size, taken):
            tags = np.vstack([tags, tag])
            pen.rectangle((tag[0], tag[1], tag[2] - 1, tag[3] - 1), fill=(*colour, 230))
            ink = "black" if np.dot(colour, (0.299, 0.587, 0.114)) > 140 else "white"
            pen.text((tag[0] + margin, tag[1] + text_size), text, fill=ink, font=font, anchor="ls")
    return picture


def _free_place(
    box: list[int], size: tuple[int, int], canvas: tuple[int, int], taken: np.ndarray
) -> Rectangle | None:
    """Where a tag of `size` touches a corner of the box and covers none of the (n, 4) rectangles `taken`."""
    width, height = size
    for x in (box[0], box[2] + 1 - width, box[2] + 1, box[0] - width):
        for y in (box[1] - height, box[1], box[3] + 1, box[3] + 1 - height):
            left, top = max(0, min(x, canvas[0] - width)), max(0, min(y, canvas[1] - height))
            right, bottom = left + width, top + height
            if not ((taken[:, :2] < (right, bottom)) & (taken[:, 2:] > (left, top))).all(1).any():
                return left, top, right, bottom
    return None
