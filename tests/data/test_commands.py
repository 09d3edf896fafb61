import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detr.cli import main
from tests.data.files import (
    CLEAN,
    assert_clean,
    coco_document,
    load,
    picture,
    snapshot,
    write,
    write_coco,
    write_voc,
    write_yolo,
)


def run(*words):
    return main(["data", *map(str, words)])


def checked(root, *words, status=0):
    assert run("check", root, *words, "--json", root / "report.json") == status
    return json.loads((root / "report.json").read_bytes())


def test_check_counts(tmp_path, messages):
    write_voc(tmp_path, lambda text: text.replace("cat", "[bold]cat"))
    report = checked(tmp_path)
    assert (report["classes"], report["problems"]) == (["[bold]cat", "dog"], [])
    train = report["splits"]["train"]
    assert (train["images"], train["boxes"], train["small"], train["most_boxes"]) == (2, 3, 3, 2)
    assert train["per_class"] == {"[bold]cat": 1, "dog": 2}
    assert any("[bold]cat" in message for message in messages)


def test_check_finds_what_only_a_full_look_shows(tmp_path):
    train = coco_document()
    train["annotations"] = [train["annotations"][2]] * 2
    write_coco(tmp_path, train)
    write_coco(tmp_path, labels="annotations/instances_val2017.json", images="val2017")
    shutil.copy(tmp_path / "train2017/a.jpg", tmp_path / "train2017/b.jpg")
    Image.open(tmp_path / "train2017/a.jpg").save(tmp_path / "val2017/b.jpg", "PNG")
    problems = checked(tmp_path, "model.queries=1")["problems"]
    assert sorted((problem["kind"], problem["file"]) for problem in problems) == [
        ("crowded_image", str(tmp_path / "train2017" / "b.jpg")),
        ("crowded_image", str(tmp_path / "val2017" / "a.jpg")),
        ("duplicate_image", str(tmp_path / "train2017" / "b.jpg")),
        ("leaked_image", str(tmp_path / "val2017" / "b.jpg")),
        ("repeated_box", str(tmp_path / "train2017" / "b.jpg")),
        ("untrained_class", str(tmp_path)),
    ]


def test_check_decodes_every_image_and_fails_on_an_unusable_one(tmp_path, capsys):
    write_coco(tmp_path)
    path = picture(tmp_path / "train2017/b.jpg", format="PNG")
    path.write_bytes(path.read_bytes()[:41] + b"\xff" * 100 + path.read_bytes()[141:])
    assert load(tmp_path).problems == []
    assert len(load(tmp_path, skip_unreadable=True).split("train")) == 1
    report = checked(tmp_path, status=2)
    assert [problem["kind"] for problem in report["problems"]] == ["unreadable_image"]
    assert report["splits"]["train"]["images"] == 1
    assert "b.jpg" in capsys.readouterr().err
    assert checked(tmp_path, "data.skip_unreadable=true") == report


def test_check_survives_a_split_with_no_image_at_all(tmp_path):
    write(tmp_path / "train.json", coco_document())
    assert checked(tmp_path, status=2)["splits"]["train"]["images"] == 0


@pytest.mark.parametrize("words", [[], ["--preset", "mosaic"], ["data.preset=ssd", "data.image_size=64"]])
def test_show_draws_a_grid_with_boxes(tmp_path, words):
    write_yolo(tmp_path / "data")
    for path in (tmp_path / "data").rglob("*.jpg"):
        Image.new("RGB", (80, 40), "gray").save(path)
    assert run("show", tmp_path / "data", *words, "-o", tmp_path / "sheet.png", "--count", 4) == 0
    pixels = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert pixels.shape[1] > 480 and (np.ptp(pixels, axis=2) > 100).sum() > 500


def test_show_refuses_mistakes(tmp_path):
    write_coco(tmp_path)
    before = snapshot(tmp_path)
    for words in (
        ["--preset", "none"],
        ["--count", 0],
        ["--split", "test"],
        ["-o", tmp_path / "train2017/a.jpg"],
        ["-o", tmp_path / "a.gz"],
    ):
        assert run("show", tmp_path, "-o", tmp_path / "sheet.jpg", *words) == 2
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("make", [write_coco, write_voc, write_yolo])
def test_convert_keeps_everything_and_pycocotools_reads_it(tmp_path, make):
    from pycocotools.coco import COCO

    make(tmp_path / "in")
    write(tmp_path / "in/classes.txt", "cat\ndog")
    before = snapshot(tmp_path / "in")
    assert run("convert", tmp_path / "in", "-o", tmp_path / "out") == 0
    assert_clean(load(tmp_path / "out"))
    assert load(tmp_path / "out").classes == load(tmp_path / "in").classes
    written = COCO(tmp_path / "out/annotations/instances_train.json").imgToAnns[1]
    assert [each["segmentation"] for each in written] == [[]] * len(CLEAN["a"])  # CVAT insists on the key
    assert run("convert", tmp_path / "in", "-o", tmp_path / "in") == 2
    assert snapshot(tmp_path / "in") == before


def test_convert_keeps_namesakes_apart(tmp_path):
    for day in ("monday", "tuesday"):
        write_voc(tmp_path / "in", labels=day, images=day)
    assert run("convert", tmp_path / "in", "-o", tmp_path / "out") == 0
    source, copy = (load(tmp_path / name).split("train") for name in ("in", "out"))
    assert len({source.image_id(image) for image in range(4)}) == 4
    assert [copy.path(i).read_bytes() for i in range(4)] == [source.path(i).read_bytes() for i in range(4)]


@pytest.mark.parametrize("crowd", [True, False])
def test_a_set_with_no_boxes_left_has_a_problem(tmp_path, crowd):
    document = coco_document()
    document["annotations"] = [each | {"iscrowd": 1} for each in document["annotations"] if crowd]
    write_coco(tmp_path, document)
    (problem,) = checked(tmp_path, status=2)["problems"]
    assert (problem["kind"], "iscrowd" in problem["detail"]) == ("empty_split", crowd)


@pytest.mark.parametrize("images", ["train2017", "voc/JPEGImages"])
@pytest.mark.parametrize(
    ("old", "new", "differing"),
    [("<xmin>10", "<xmin>11", []), ("<xmin>10", "<xmin>15", ["a.jpg"]), ("dog", "cat", ["a.jpg", "b.jpg"])],
)
def test_two_formats_that_disagree_are_a_problem(tmp_path, images, old, new, differing):
    write_coco(tmp_path)
    write_voc(tmp_path, lambda text: text.replace(old, new), "voc/Annotations", images)
    problems = checked(tmp_path)["problems"]
    assert [(each["kind"], Path(each["file"]).name) for each in problems] == [
        ("other_labels", name) for name in differing
    ]
    assert checked(tmp_path, "data.format=coco")["problems"] == []
