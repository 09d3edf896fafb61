"""The steps of a run are loaded ahead across epochs, and are still each epoch's own."""

from contextlib import closing
from itertools import islice

import pytest
from accelerate import PartialState

from detr.training.stepping.feeding import Feed
from tests.data.files import load
from tests.tiny import tiny_config, tiny_model


@pytest.mark.parametrize("workers", [0, 2])
def test_steps_follow_the_epochs_when_the_plain_ones_come_sooner_and_go_again(few_shapes, workers):
    keys = {"data.preset": "mosaic", "data.plain_epochs": 1, "data.workers": workers, "train.accumulate": 2}
    split, config = load(few_shapes).split("train"), tiny_config(overrides=keys)
    feed = Feed(
        config, tiny_model(overrides=keys), split, epochs=9, precision="auto", state=PartialState(cpu=True)
    )
    steps, lengths = feed.loader.steps_per_epoch, [9, 9, 3, 9, 5]  # in epochs, as each begins
    with closing(feed.loader):
        expected = []
        for epoch, feed.loader.epochs in enumerate(lengths):
            expected += [batch.images.tolist() for batch in feed.loader.epoch(epoch)]
        with closing(feed.steps(0, 1, lambda step: steps * lengths[step // steps])) as stream:
            found = [batch.images.tolist() for step in islice(stream, 5 * steps - 1) for batch in step]
    assert found == expected[2:]
