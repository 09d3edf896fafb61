"""Wrong labels are found, ranked and written, and the user's own stay as they are."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detr
from detr.evaluation.matching import match
from detr.evaluation.suspects import KINDS, find_suspects
from detr.inference.embeddings import Embedder
from detr.inference.second_opinion import cross_validated, second_opinion
from tests.data.files import content, load, snapshot
from tests.evaluation.cases import make_split, make_table, random_case
from tests.inference.blocks import COLOURS, picture

TRUE = [(image, label, 10 + 100 * label, 20 + 5 * image, 60, 60) for image in range(20) for label in (0, 1)]
SPOILT = sorted(
    [
        *TRUE[1:2],
        *TRUE[2:4],
        (1, 0, 300, 300, 60, 60),
        (2, 1, 10, 30, 60, 60),
        *TRUE[5:7],
        (3, 1, 130, 45, 60, 60),
        *TRUE[8:],
    ],
    key=lambda row: row[0],
)
PLANTED = {
    ("missing", 0, 0, 10, 20, 60, 60),
    ("spurious", 1, 0, 300, 300, 60, 60),
    ("class", 2, 1, 10, 30, 60, 60),
    ("box", 3, 1, 130, 45, 60, 60),
}


def listed(suspects):
    rows = zip(suspects.kinds, suspects.images, suspects.labels, suspects.boxes.tolist(), strict=True)
    return [(KINDS[kind], image, label, *box) for kind, image, label, box in rows]


def detections(rows):
    return make_table(
        [(*row, 0.8) for row in rows] + [(image, 0, 400, 100, 50, 50, 0.1) for image in range(20)]
    )


def test_each_kind_is_found_once_with_its_remedy_and_right_labels_are_left_alone():
    suspects = find_suspects(match(make_split(SPOILT), detections(TRUE)))
    assert sorted(listed(suspects)) == sorted(PLANTED)
    remedies = dict(
        zip(
            np.take(KINDS, suspects.kinds),
            zip(suspects.suggested_labels, suspects.suggested_boxes.tolist(), strict=True),
            strict=True,
        )
    )
    assert remedies["class"] == (0, [10, 30, 60, 60]) and remedies["box"] == (1, [110, 35, 60, 60])
    assert not len(find_suspects(match(make_split(TRUE), detections(TRUE))))


def test_what_lies_in_a_crowd_is_not_missing():
    rows = [(0, 0, 0, 0, 640, 480), *TRUE[1:]]
    split = make_split(rows, crowd=[True] + [False] * 39)
    assert not len(find_suspects(match(split, detections(TRUE))))


@given(st.integers(0, 1000), st.booleans())
def test_suspects_are_ranked_and_no_label_is_named_twice(seed, has_opinion):
    split, table = random_case(seed)
    table = table[: len(table) * (seed % 5 > 0)]
    opinion = lambda images, *_: np.random.default_rng(seed).dirichlet(np.ones(4), len(images))  # noqa: E731
    suspects = find_suspects(match(split, table), opinion if has_opinion else None)
    assert (np.diff(suspects.confidence) <= 0).all() and (
        (suspects.confidence > 0) & (suspects.confidence <= 1)
    ).all()
    assert (suspects.kinds > 0).sum() <= split.box_counts().sum()
    misnamed = suspects[suspects.kinds == KINDS.index("class")]
    assert (misnamed.suggested_labels != misnamed.labels).all() and (misnamed.suggested_labels >= 0).all()


@pytest.fixture
def spoilt(tmp_path):
    """A dataset of coloured blocks with the planted errors, and the results of a model that is right."""
    (folder := tmp_path / "data" / "val").mkdir(parents=True)
    for image in range(20):
        blocks = [(COLOURS[label], x, y, x + w, y + h) for own, label, x, y, w, h in TRUE if own == image]
        picture((640, 480), *blocks).save(folder / f"{image}.png")

    def rows(boxes):
        return [
            {"image_id": image, "category_id": label + 1, "bbox": box, "score": 0.8}
            for image, label, *box in boxes
        ]

    document = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 640, "height": 480} for n in range(20)],
        "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "=lime"}],
        "annotations": [{key: row[key] for key in row.keys() - {"score"}} for row in rows(SPOILT)],
    }
    (folder / "labels.json").write_text(json.dumps(document), encoding="utf-8")
    (tmp_path / "results.json").write_text(json.dumps(rows(TRUE)), encoding="utf-8")
    return folder.parent


def test_errors_that_a_model_has_learnt_by_heart_are_still_found(spoilt, stand_in_vit):
    split = load(spoilt).split("val")
    matches = match(split, detections(SPOILT))
    assert not len(find_suspects(matches))
    suspects = find_suspects(matches, lambda *boxes: second_opinion(Embedder(), split, *boxes))
    assert set(listed(suspects)[:2]) == {each for each in PLANTED if each[0] in ("spurious", "class")}


@pytest.mark.parametrize("form", ["coco", "label_studio"])
def test_eval_writes_the_table_and_the_suspect_images_with_their_labels(spoilt, tmp_path, form):
    before, report, fix = snapshot(spoilt), tmp_path / "report", tmp_path / "report" / "fix"
    detr.evaluate(data=spoilt, results=tmp_path / "results.json", output=report, suspects=fix, format=form)
    for folder in (report, fix):
        with (folder / "suspects.csv").open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        assert header == ["file", "kind", "name", "x", "y", "width", "height", "confidence"]
        names = ["red", "'=lime"]
        assert {
            (row[1], int(row[0][-5]), names.index(row[2]), *map(float, row[3:7])) for row in rows
        } == PLANTED

    labels = content(load(spoilt).split("val"))
    assert content(load(fix).split("val")) == {name: labels[name] for name in "0123"}
    assert snapshot(spoilt) == before
    assert "x 300, y 300, 60×60" in (report / "report.html").read_text(encoding="utf-8")
    if form == "label_studio":
        tasks = json.loads((fix / "tasks.json").read_bytes())
        assert [len(task["predictions"][0]["result"]) for task in tasks] == [1] * 4


def test_a_report_inside_a_dataset_is_not_taken_for_its_labels(spoilt, tmp_path):
    rows = [f"{image}.png,{COLOURS[label]},{x},{y},{x + w},{y + h}" for image, label, x, y, w, h in SPOILT]
    detr.evaluate(data=spoilt, results=tmp_path / "results.json", output=spoilt / "report")
    (spoilt / "val" / "labels.json").unlink()
    (spoilt / "val.csv").write_text(
        "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]), encoding="utf-8"
    )
    assert len(load(spoilt).split("val").boxes) == len(SPOILT)


def test_a_class_of_one_image_is_not_accused():
    labels, folds = np.array([0] * 40 + [1] * 3), np.r_[np.arange(40) % 5, 2, 2, 2]
    assert cross_validated(np.eye(2)[labels], labels, folds, 3).argmax(1).tolist() == labels.tolist()
