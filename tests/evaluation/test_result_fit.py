"""Results that are about something else are refused, and those of a bad detector are scored."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detr.errors import InputError
from detr.evaluation.result_fit import _IN_PIXELS
from detr.evaluation.results import ResultsFile
from tests.data.naming import Not, refused
from tests.evaluation.cases import as_coco, make_split, perfect_table, random_case

SIZES = np.array([(480, 640), (900, 600), (720, 1280)] * 10)
SPLIT = replace(random_case(0, images=30, boxes=4, grid=0, crowds=0)[0], sizes=SIZES)
FOUND = perfect_table(SPLIT)
FOUND = replace(FOUND, boxes=FOUND.boxes + np.random.default_rng(0).normal(0, 1, FOUND.boxes.shape))
OWN = np.tile(SIZES[FOUND.images, ::-1], 2)
LONG = OWN.max(1, keepdims=True)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(table=FOUND, change=lambda place, row: {}, split=SPLIT):
        rows = [row | change(place, row) for place, row in enumerate(as_coco(split, table)[1])]
        path.write_text(json.dumps(rows), encoding="utf-8")
        return ResultsFile(path).on(split)

    path = tmp_path_factory.mktemp("results") / "results.json"
    return read


@pytest.mark.parametrize(
    "boxes",
    [
        *(FOUND.boxes * factor for factor in (10, 2, 1.3, 0.7, 0.5, 0.1)),
        FOUND.boxes / OWN * 100,
        FOUND.boxes / OWN * 384,
        FOUND.boxes / LONG * 416,
        FOUND.boxes / OWN.min(1, keepdims=True) * 800,
        (FOUND.boxes + (LONG - OWN) / 2 * (1, 1, 0, 0)) / LONG * 640,
    ],
)
def test_boxes_on_another_scale_are_refused(read, boxes):
    with refused("results.json", _IN_PIXELS):
        read(replace(FOUND, boxes=boxes))


def test_the_scale_of_many_small_objects_is_told(read):
    corners = np.random.default_rng(0).uniform(0, 470, (2000, 2))
    split = make_split([(0, 0, x, y, 3, 3) for x, y in corners])
    with refused("results.json", 0.5):
        read(replace(perfect_table(split), boxes=split.boxes / 2), split=split)


def test_other_file_names_are_refused_unless_the_boxes_fit_by_id(read):
    def renamed(_, row):
        return {"file_name": f"other{row['image_id']}.jpg"}

    assert read(FOUND, renamed).images.tolist() == FOUND.images.tolist()
    with pytest.raises(InputError, match=r"other\d+\.jpg"):
        read(replace(FOUND, images=29 - FOUND.images), renamed)


@pytest.mark.parametrize(
    "change",
    [
        lambda place, _: {"category_id": 10 + place} if place else {},
        lambda place, _: {"name": "dog" if place else "class 0"},
        lambda place, row: {"category_id": 16 + row["category_id"] if place % 10 else 1},
        lambda _, row: {"category_id": row["category_id"] % 3 + 1},
    ],
)
def test_other_classes_are_refused(read, change):
    with refused("results.json", '"name"', SPLIT.classes.names):
        read(FOUND, change)


def test_ids_that_are_all_of_an_unused_parent_class_are_refused(read):
    split = replace(SPLIT, annotations=replace(SPLIT.annotations, labels=np.ones_like(SPLIT.labels)))
    with refused('"name"', 2, "class 1", Not(("class 0", "class 2"))):
        read(FOUND, lambda *_: {"category_id": 1}, split)


def test_a_subset_and_a_model_with_more_classes_are_scored(read):
    assert len(read(FOUND[FOUND.images < 3])) == (FOUND.images < 3).sum()
    assert len(read(FOUND[FOUND.labels == 1])) == (FOUND.labels == 1).sum()
    # Twenty detections of other classes for each of the dataset's: on the same objects, and more confident beside.
    again, beside = replace(FOUND, scores=FOUND.scores / 2), replace(FOUND, images=29 - FOUND.images)
    table = FOUND.join([replace(FOUND, scores=FOUND.scores * 0.9), *[again] * 19, beside[::2]])
    assert len(read(table, lambda place, _: {"category_id": 9 + place % 70} if place >= 120 else {})) == 120
    names = ["class 0", "truck", "bus"]
    assert (
        len(read(FOUND, lambda _, row: {"name": names[row["category_id"] - 1]})) == (FOUND.labels == 0).sum()
    )


@given(seed=st.integers(0, 10**6), images=st.integers(1, 20), step=st.sampled_from([0, 16]))
def test_a_bad_detector_is_scored(read, seed, images, step):
    split, table = random_case(seed, images, grid=step)
    random, truth = np.random.default_rng(seed), perfect_table(split)
    for bad in (
        table,
        replace(table, images=random.permutation(table.images)),
        replace(table, boxes=random.uniform(0, 480, table.boxes.shape)),
        replace(table, boxes=random.uniform(0, 20, table.boxes.shape)),
        replace(
            table, labels=np.full(len(table), np.bincount(split.labels[~split.crowd], minlength=1).argmax())
        ),
        replace(truth, boxes=truth.boxes + np.array([15, 15, 0, 0])),
        replace(truth, boxes=truth.boxes * (1, 1, 0.5, 0.5)),
        replace(truth, boxes=truth.boxes * (1, 1, 1.6, 1.6)),
    ):
        assert len(read(bad, split=split)) == len(bad)
