"""`detr bench MODEL`. What is timed, and not how long it takes."""

import pytest

import detr
from detr.cli import main
from detr.deploy.latency import dearest_picture, latency_as_export
from detr.structures.resize import ShortSide
from detr.structures.tiling import InputScale, Tiling
from tests.tiny import REAL_TIME, tiny_model
from tests.training.planning.test_recipe import dataset


@pytest.mark.parametrize("name", ["relation_detr", "detr", "auto", *REAL_TIME])
def test_every_family_can_be_timed_before_it_is_exported(name):
    model = tiny_model(name=name)
    latency = latency_as_export(model)
    assert latency.ms > 0 and latency.size == (model.preprocessing.size or (64, 128))


def test_a_tiled_model_with_masks_is_timed_on_all_its_passes():
    model = tiny_model(name="auto", overrides={"model.masks": True}).with_settings(tiling=Tiling(64), nms=0.5)
    assert (latency_as_export(model).passes, latency_as_export(model, (100, 150)).passes) == (1, 7)


@pytest.mark.parametrize("flags", [(), ("raw",)])
def test_a_file_is_timed_at_its_own_size_or_at_the_pictures(exported, flags):
    file = exported("relation_detr", *flags)
    assert detr.bench(file)["size"] == list(detr.load(file).settings.preprocessing.size)
    assert detr.bench(file, size=(30, 200))["size"] == [30, 200]


@pytest.mark.parametrize("more", [["--size", "0", "5"], ["model.width=64"], ["--reference"]])
def test_what_does_not_apply_to_a_model_is_refused(weights, more):
    assert main(["bench", str(weights()), *more]) == 2


def test_the_dearest_picture_fills_the_input_and_only_a_tiled_one_counts_as_huge():
    split = dataset(images=3)
    split.sizes[:] = [(500, 500), (300, 600), (100, 600)]
    assert dearest_picture(split, InputScale(ShortSide(400, 800))) == (300, 600)
    split.sizes[:] = (4320, 7680)
    assert dearest_picture(split, InputScale(ShortSide(400, 800))) == (1080, 1920)
    assert dearest_picture(split, InputScale(ShortSide(400, 400), tile=800)) == (4320, 7680)
