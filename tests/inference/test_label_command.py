import csv
import json

import cv2
import numpy as np
import pytest

import detr
from detr.cli import main
from detr.inference.predictor import Predictor
from tests.data.files import content, load, write
from tests.inference.blocks import BlockFinder, picture
from tests.inference.messages import lines_naming

SIZE = (128, 128)
RED, LIME, BLUE = ("red", 8, 8, 40, 24), ("lime", 60, 8, 90, 40), ("blue", 8, 60, 40, 90)


def label(sources, folder, form="coco", every=1.0, threshold=None, classes=None):
    finder = Predictor(BlockFinder(threshold=0.5))
    detr.label(finder, sources, folder, format=form, every=every, threshold=threshold, classes=classes)
    return load(folder)


def review(folder):
    with (folder / "least_sure.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for name, blocks in {"=empty": [], "faint": [RED, BLUE], "sure": [RED], "unsure": [LIME]}.items():
        picture(SIZE, *blocks).save(tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


@pytest.mark.parametrize("form", ["coco", "yolo", "voc", "label_studio"])
def test_labels_read_back_with_the_least_sure_first(tmp_path, photos, form):
    dataset = label(photos, tmp_path / "out", form)
    red, lime = ("red", 8, 8, 32, 16), ("lime", 60, 8, 30, 32)
    assert content(dataset.splits["train"]) == {"=empty": [], "faint": [red], "sure": [red], "unsure": [lime]}
    assert dataset.problems == []
    rows = [(row["image"], float(row["doubt"])) for row in review(tmp_path / "out")]
    assert rows == [("unsure.png", 0.64), ("faint.png", 0.08), ("sure.png", 0.04), ("'=empty.png", 0)]


def test_only_the_chosen_classes_are_said_to_be_labelled(tmp_path, photos):
    dataset = label(photos, tmp_path / "out", classes=["blue"], threshold=0.2)
    assert (dataset.classes.names, content(dataset.splits["train"])["faint"]) == (
        ("blue",),
        [("blue", 8, 60, 32, 30)],
    )


@pytest.mark.parametrize(("every", "frames"), [(1, [0, 10, 20]), (0.7, [0, 7, 14, 21]), (0, range(25))])
def test_a_video_gives_spaced_frames(tmp_path, every, frames):
    video = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, SIZE)
    for _ in range(25):
        video.write(np.asarray(picture(SIZE, RED))[:, :, ::-1])
    video.release()
    found = content(label(tmp_path / "clip.avi", tmp_path / "out", every=every).splits["train"])
    assert found == {f"clip_{frame:06d}": [("red", 8, 8, 32, 16)] for frame in frames}


def test_namesakes_are_kept_apart_and_tiffs_become_what_a_browser_shows(tmp_path, photos):
    (photos / "more").mkdir()
    picture(SIZE, LIME).save(photos / "more" / "Sure.tif")
    split = label(photos, tmp_path / "out", "yolo").splits["train"]
    assert {split.path(image).suffix for image in range(len(split))} == {".png"}
    assert (len(split), split.class_counts().tolist()) == (5, [2, 2, 0])


def test_the_command_labels_as_predict_does(tmp_path, weights, shapes, capsys):
    out = tmp_path / "out"
    predictor = detr.load(weights)
    threshold = float(predictor.predict(next((shapes / "val").iterdir()), threshold=0).scores[3]) - 1e-5
    broken = write(tmp_path / "broken.jpg", b"\xff\xd8\xff")
    command = [
        "label",
        weights,
        shapes / "val",
        broken,
        "-o",
        out,
        "--threshold",
        threshold,
        "--format",
        "label_studio",
    ]
    assert main(list(map(str, command))) == 2
    assert lines_naming(capsys.readouterr().err, broken, 1, 6)
    split = load(out).splits["train"]
    assert len(split) == 5 and len(split.boxes) >= 4
    for image in range(5):
        expected = [
            row["bbox"] for row in predictor.predict(split.path(image), threshold=threshold).to_list()
        ]
        assert np.allclose(split.boxes[split.rows(image)], np.reshape(expected, (-1, 4)), atol=0.011)
    assert all("annotations" not in task for task in json.loads((out / "tasks.json").read_bytes()))
    assert main(list(map(str, command))) == 2
    assert lines_naming(capsys.readouterr().err, out, but=[broken])
