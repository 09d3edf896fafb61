"""`data.contrast=auto`: one black and one white for all of a dataset's images of more than 8 bits."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from detr.errors import InputError
from detr.media.levels import Contrast, Survey
from detr.structures.split import Split

_GLANCED, _MEASURED = 8, 100  # images
_STRAY = 0.01  # the share of images, such as one with the sun in it, that may reach beyond either end


def measured_scale(split: Split) -> Contrast:
    """Without such images it is `stretch`, which is all that can be done for a stray one at prediction."""
    survey = Survey()
    surveyed, order = replace(split, contrast=survey), np.random.default_rng(0).permutation(len(split))
    for place, image in enumerate(order[:_MEASURED].tolist()):
        if place == _GLANCED and not survey.spans:
            break
        with suppress(InputError):  # reported by whatever needs its pixels
            surveyed.reduced_picture(image, 8)
    if len({span.is_float for span in survey.spans}) != 1:  # floats and integers have no scale in common
        return "stretch"
    if not any(span.is_narrow for span in survey.spans):
        return 0.0, float(max(span.white for span in survey.spans))
    black = float(np.quantile([span.low for span in survey.spans], _STRAY, method="nearest"))
    white = float(np.quantile([span.high for span in survey.spans], 1 - _STRAY, method="nearest"))
    return (black, white) if black < white else "stretch"


def suits(scale: Contrast, measured: Contrast) -> bool:
    """Whether a model's own scale holds most of a new dataset's values, and leaves them enough levels."""
    if not isinstance(scale, tuple) or not isinstance(measured, tuple):
        return isinstance(scale, tuple)
    shared = min(scale[1], measured[1]) - max(scale[0], measured[0])
    return shared >= max(0.8 * (measured[1] - measured[0]), 0.25 * (scale[1] - scale[0]))
