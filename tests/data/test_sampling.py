"""Where the time of training goes: to the images of rare classes, and to what looks like an object."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detr.data.sampler import repeat_factors, shuffle_epoch
from detr.data.transforms.crops import AimedCrop
from detr.data.transforms.sample import Sample
from tests.inference.blocks import picture
from tests.training.planning.test_recipe import dataset


@pytest.mark.parametrize(
    ("rare", "balance", "ratio"), [(40, 0.5, 3), (40, 1, 4), (1, 0.25, 39.9**0.25), (200, 1, 1)]
)
def test_an_image_is_drawn_by_its_rarest_class(rare, balance, ratio):
    split = dataset(images=400, boxes=2)
    split.labels[: 2 * rare] = 1
    factors = repeat_factors(split, balance)
    assert (factors[0] / factors[-1], factors.mean()) == pytest.approx((ratio, 1))


@given(weights=st.lists(st.floats(1, 4), min_size=1, max_size=60), seed=st.integers(0, 100))
def test_each_image_occurs_as_often_as_its_factor_but_once_in_the_first_epoch(weights, seed):
    sizes, factors = np.ones((len(weights), 2)), np.divide(weights, np.mean(weights))
    first, later = (
        np.bincount(shuffle_epoch(sizes, 1, seed, epoch, factors)[:, 0], minlength=len(sizes))
        for epoch in (0, 1)
    )
    assert (first == 1).all() and later.sum() == len(sizes) and np.abs(later - factors).max() < 1


def test_negatives_go_to_what_resembles_an_object():
    image = picture(
        (1000, 800), ("white", 100, 100, 120, 120), ("#eee", 700, 600, 740, 650), ("blue", 300, 500, 340, 550)
    )
    sample = Sample(image, np.array([[100.0, 100, 120, 120]]), np.array([0]))

    def share_with(colour, negatives):
        crop = AimedCrop(side=100, scale=None, class_counts=(), negatives=negatives)
        crops = [crop(sample, np.random.default_rng(seed)).image for seed in range(100)]
        return np.mean([colour in (each for _, each in part.getcolors()) for part in crops])

    assert share_with((238, 238, 238), 0) < 0.05 and share_with((0, 0, 255), 0.5) < 0.1
    assert share_with((238, 238, 238), 0.5) > 0.3
