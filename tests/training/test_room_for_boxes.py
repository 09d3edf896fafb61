"""A run can find as many objects as its images have."""

import numpy as np
import pytest

import detr
from detr.config import load_config
from detr.structures.classes import Classes
from detr.structures.split import Annotations, Split
from detr.training.planning.auto import Choices, make_room_for_boxes
from detr.weights.sources import load_model
from tests.data.files import picture, write


def crowd(count, side=1000):
    corners = np.random.default_rng(0).uniform(0, side - 8, (count, 2))
    return np.c_[corners, np.full((count, 2), 8.0)]


def limits(name, train, val=1, side=1000, **own):
    splits = (
        Split.of_images(
            "any",
            Classes(("a",), (1,)),
            files=["a.png"],
            sizes=[(side, side)],
            objects=[Annotations.of_boxes(crowd(count, side), np.zeros(count, np.int64))],
        )
        for count in (train, val)
    )
    model = make_room_for_boxes(Choices(load_config(name, own), own), *splits).config.model
    return model.queries, model.detections


@pytest.mark.parametrize(
    ("name", "train", "val", "expected"),
    [
        ("detr", 93, 63, (100, 300)),  # COCO
        ("relation_detr", 400, 1, (900, 600)),
        ("dfine_s", 1, 400, (650, 600)),
        ("relation_detr", 2000, 1, (2200, 3000)),
    ],
)
def test_queries_and_detections_rise_only_where_they_fall_short(name, train, val, expected):
    assert limits(name, train, val) == expected


def test_the_users_own_limit_stays():
    assert limits("dfine_s", 400, **{"model.queries": 300}) == (300, 600)


def test_a_tile_needs_room_only_for_its_own_boxes():
    assert limits("dfine_s", 3000, side=4000, **{"data.tile": 500}) == (300, 300)
    assert 750 < limits("dfine_s", 3000, **{"data.tile": 500})[0] < 1500


def test_a_shipped_config_with_few_queries_predicts_a_whole_crowd(tmp_path):
    for split in ("train", "val"):
        photo = picture(tmp_path / split / "a.png", (256, 256))
        rows = [f"a.png,cell,{x},{y},{x + 8},{y + 8}" for x, y, _, _ in crowd(320, 256)]
        write(tmp_path / split / "boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    keys = {"data.root": tmp_path, "data.image_size": 256, "data.workers": 0, "train.epochs": 1}
    run = detr.train("demo", keys | {"train.output_dir": tmp_path / "run", "train.trackers": []})
    assert (load_model(run.last).config.queries, len(detr.load(run.last).predict(photo, threshold=0))) == (
        530,
        480,
    )
