"""What a user might write and name in a config."""

import os
import random
from dataclasses import replace

import numpy as np
import torch
from torchvision.transforms import v2

from detr.data.collate import Pad

upside_down = v2.RandomVerticalFlip(p=1)


class Speckle:
    """Draws from every generator there is."""

    def __call__(self, sample, rng):
        draws = (rng.random(), random.random() / 2 + np.random.rand() / 2, torch.rand(()).item())
        image = sample.image.copy()
        image.paste(tuple(int(255 * draw) for draw in draws), (0, 0, 8, 8))
        return replace(sample, image=image)


def forgets_to_return(sample, rng):
    pass


def fails(sample, rng):
    raise ZeroDivisionError("a bug of my own")


def dies(sample, rng):
    os._exit(3)


def square(samples, preprocessing):
    side = max(max(sample.size) for sample in samples)
    return Pad((side, side))(samples, preprocessing)
