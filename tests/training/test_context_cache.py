"""A sample's cached features are those of the part of the image that it shows."""

from contextlib import closing
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from accelerate import PartialState
from PIL import Image

from detr.training.stepping.feeding import Feed
from tests.data.files import load, write
from tests.tiny import tiny_config, tiny_model


class MeanColour(torch.nn.Module):
    """Features that move with the image exactly, as a ViT's only nearly do."""

    channels = 3

    def forward(self, images):
        return F.avg_pool2d(images, 16)


@pytest.fixture(scope="module")
def ramps(tmp_path_factory):
    """Red rises to the right and green downward, so a colour tells a position."""
    folder, ramp = tmp_path_factory.mktemp("ramps"), Image.linear_gradient("L")
    for number, size in enumerate([(320, 256), (256, 384), (640, 512), (256, 256)]):
        channels = ramp.rotate(90), ramp, Image.new("L", ramp.size, 60 * number)
        Image.merge("RGB", channels).resize(size).save(folder / f"{number}.png")
        write(folder / f"{number}.txt", "0 0.3 0.6 0.1 0.1")
    write(folder / "classes.txt", "thing")
    return load(folder).split("train")


@pytest.mark.parametrize(
    "keys", [{"data.crop": 128}, {"data.crop": 128, "data.distortion": 1}, {}, {"data.preset": "hflip"}]
)
def test_the_features_follow_crops_zooms_and_flips(ramps, keys, monkeypatch):
    monkeypatch.setattr("detr.data.transforms.crops.Exposure.__call__", lambda _, sample, rng: sample)
    keys |= {"data.image_size": 256, "data.max_size": 384, "data.cache_gb": 1}
    model = tiny_model(["thing"], "auto", keys)
    model.module.backbone.context = MeanColour()
    feed = Feed(
        tiny_config("auto", keys), model, ramps, epochs=9, precision="auto", state=PartialState(cpu=True)
    )
    with closing(feed.loader), closing(feed.steps()) as steps:
        for _ in range(12):
            (batch,) = next(steps)
            for cached, fresh, size in zip(
                batch.context, MeanColour()(batch.images), batch.sizes, strict=True
            ):
                inner = slice(2), *(slice(1, side // 16 - 1) for side in size.tolist())
                # Neighbouring cells differ by 0.2.
                torch.testing.assert_close(cached[inner], fresh[inner], atol=0.03, rtol=0)


def test_the_models_outputs_are_the_same_from_cached_features(ramps):
    keys = {"data.preset": "basic", "data.cache_gb": 1, "train.batch_size": 1}
    model = tiny_model(["thing"], "auto", keys)
    feed = Feed(
        tiny_config("auto", keys), model, ramps, epochs=1, precision="auto", state=PartialState(cpu=True)
    )
    with closing(feed.loader), closing(feed.steps()) as steps:
        for _ in range(4):
            (batch,) = next(steps)
            assert batch.context is not None
            cached, fresh = map(model.module.backbone.maps_of, (batch, replace(batch, context=None)))
            torch.testing.assert_close(cached, fresh, atol=0.1, rtol=0)
