"""Carrying outlines through another library's transform, whatever it does to the picture.

It is given one mask that numbers the pixels, and so says where each came from. Memory then does not grow with the
number of objects.
"""

import numpy as np

from detr.data.transforms.sample import Sample
from detr.structures.outlines import NO_OUTLINE, Outlines, drawn_in, traced


def pixel_numbers(sample: Sample) -> np.ndarray:
    """(height, width), from 1, since libraries fill a mask with 0."""
    height, width = sample.size
    return np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width)


def warped_outlines(before: Sample, boxes: np.ndarray, numbers: np.ndarray) -> Outlines:
    """`before` has a row for each of the new `boxes`, and `numbers` is what became of its `pixel_numbers`."""
    assert before.outlines is not None
    outlines = []
    for outline, old, new in zip(
        before.outlines.each(), _whole_pixels(before.boxes), _whole_pixels(boxes), strict=True
    ):
        (left, top), (width, height) = old[:2], old[2:] - old[:2]
        if not (len(outline) and width and height):
            outlines.append(NO_OUTLINE)
            continue
        rows, columns = np.divmod(numbers[new[1] : new[3], new[0] : new[2]] - 1, before.image.width)
        mask = np.pad(drawn_in(outline, old, (height, width)), 1)
        outlines.append(
            traced(
                mask[(rows - top + 1).clip(0, height + 1), (columns - left + 1).clip(0, width + 1)], new[:2]
            )
        )
    return Outlines.of(outlines)


def _whole_pixels(boxes: np.ndarray) -> np.ndarray:
    return np.rint(boxes).clip(0).astype(int)
