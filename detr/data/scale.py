"""`data.contrast=auto`: one black and one white for all of a dataset's images of more than 8 bits."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from detr.errors import InputError
from detr.media.levels import Contrast, Survey
from detr.structures.split import Split

_GLANCED, _MEASURED, _OF_A_CLASS = 8, 100, 5  # images
_STRAY = 0.01  # the share of images, such as one with the sun in it, that may reach beyond an end, outside their boxes


def measured_scale(split: Split) -> Contrast:
    """Without such images it is `stretch`, which is all that can be done for a stray one at prediction."""
    survey = Survey(split.boxes[:0])
    surveyed, order = replace(split, contrast=survey), np.random.default_rng(0).permutation(len(split))
    # The hottest class may be the rarest.
    owners = split.box_images()
    of_each_class = (
        np.unique(owners[split.labels == label])[:_OF_A_CLASS] for label in range(len(split.classes))
    )
    for place, image in enumerate(chain(order[:_MEASURED], chain.from_iterable(of_each_class))):
        if place == _GLANCED and not survey.spans:
            break
        survey.boxes = split.boxes[split.rows(image)]
        with suppress(InputError):  # reported by whatever needs its pixels
            surveyed.reduced_picture(image, 8)
    if len({span.is_float for span in survey.spans}) != 1:  # floats and integers have no scale in common
        return "stretch"
    if not any(span.is_narrow for span in survey.spans):
        return 0.0, float(max(span.white for span in survey.spans))
    black = float(np.quantile([span.low for span in survey.spans], _STRAY, method="nearest"))
    white = float(np.quantile([span.high for span in survey.spans], 1 - _STRAY, method="nearest"))
    black, white = min([black, *survey.labelled]), max([white, *survey.labelled])
    return (black, white) if black < white else "stretch"


def suits(scale: Contrast, measured: Contrast) -> bool:
    """Whether a model's own scale holds most of a new dataset's values, and leaves them enough levels."""
    if not isinstance(scale, tuple) or not isinstance(measured, tuple):
        return isinstance(scale, tuple)
    shared = min(scale[1], measured[1]) - max(scale[0], measured[0])
    return shared >= max(0.8 * (measured[1] - measured[0]), 0.25 * (scale[1] - scale[0]))
