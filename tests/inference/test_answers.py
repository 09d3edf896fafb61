"""Thresholds, tables and drawings, through the commands."""

import csv
import io
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import detr
from detr.cli import main
from detr.inference.predictor import Predictor
from detr.media.drawing import colour_of
from detr.media.video import writing_video
from detr.structures.classes import Classes
from detr.weights.file import save_weights
from tests.inference.blocks import BlockFinder, picture
from tests.inference.messages import naming
from tests.tiny import tiny_model

IMAGE = picture((160, 128), ("red", 20, 40, 60, 80), ("red", 70, 40, 90, 60), ("blue", 100, 90, 130, 120))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def blocks(monkeypatch):
    monkeypatch.setattr("detr.api.inference.load", lambda *_, **__: Predictor(BlockFinder()))
    Path("in/deep").mkdir(parents=True)
    IMAGE.save("in/deep/a.png")
    picture((160, 128)).save("in/empty.png")


def run(*arguments):
    return main([str(argument) for argument in arguments])


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_the_tables_have_a_row_for_each_picture_and_for_each_detection(blocks):
    with writing_video(Path("in/v.mp4"), 10) as add:
        add(picture((160, 128)))
        add(picture((160, 128), ("lime", 16, 16, 64, 64)))
    for _ in range(2):  # it may replace its own
        assert run("predict", "blocks", "in", "--counts", "n.csv", "--csv", "all.csv") == 0
    a, empty, video = (str(Path("in", name)) for name in ("deep/a.png", "empty.png", "v.mp4"))
    assert sorted(table("n.csv")[1:]) == [
        [a, "2", "0", "1", "3"],
        [empty, "0", "0", "0", "0"],
        [f"{video}, frame 0", "0", "0", "0", "0"],
        [f"{video}, frame 1", "0", "1", "0", "1"],
    ]
    header, first, *_, last = table("all.csv")
    assert header == ["file", "frame", "time", "name", "category_id", "score", "x", "y", "width", "height"]
    assert first == [a, "", "", "red", "10", "0.9", "20.0", "40.0", "40.0", "40.0"]
    assert last[:4] == [video, "1", "0.1", "lime"] and not Path("predictions").exists()


def test_names_stay_text_and_apart_from_the_tables_own_columns():
    IMAGE.save("=1+1.png")
    detr.predict(
        Predictor(BlockFinder(("=cmd()", "total", '猫,"'))), "=1+1.png", counts="n.csv", csv="all.csv"
    )
    assert table("n.csv") == [
        ["file", "'=cmd()", "total (class)", '猫,"', "total"],
        ["'=1+1.png", "2", "0", "1", "3"],
    ]
    assert table("all.csv")[1][:4] == ["'=1+1.png", "", "", "'=cmd()"]


@pytest.mark.parametrize("option", ["--counts", "--csv"])
def test_a_table_never_replaces_a_users_own(blocks, option):
    Path("labels.csv").write_bytes(content := b"file,red,total\r\na.png,1,1\r\n")
    assert run("predict", "blocks", "in", option, "labels.csv") == 2
    assert Path("labels.csv").read_bytes() == content


@pytest.mark.parametrize(
    ("given", "counts"),
    [(["0.5"], "200"), (["red=0.95"], "001"), (["blue=0.2", "0.95"], "001"), (["red=1", "blue=1"], "000")],
)
def test_a_threshold_is_for_all_classes_or_for_one(blocks, given, counts):
    assert (
        run("predict", *(f"--threshold={each}" for each in given), "blocks", "in/deep", "--counts", "n.csv")
        == 0
    )
    assert table("n.csv")[1][1:4] == list(counts)


@pytest.mark.parametrize("look", [[], ["--style", "dots"], ["--style", "blur"], ["--no-legend"]])
def test_saved_detections_are_drawn_as_they_were_wherever_both_have_moved(blocks, look):
    assert run("predict", "blocks", "in", "--json", "found.json", "-o", "first", *look) == 0
    Path("moved").mkdir()
    for name in ("in", "found.json"):
        shutil.move(name, "moved")
    assert run("draw", "moved/found.json", "-o", "second", *look) == 0
    assert Path("second/a.png").read_bytes() == Path("first/deep/a.png").read_bytes()


def test_drawing_again_selects_and_reports_a_missing_file(blocks):
    IMAGE.save("b.png")
    detr.predict("blocks", ["in", "b.png"], json="found.json")
    assert detr.draw("found.json", threshold=0.5).found == {"red": 4}
    assert detr.draw("found.json", classes=["blue"]).found == {"blue": 2}
    Path("b.png").unlink()
    with pytest.raises(detr.InputError, match=naming("b.png")):
        detr.draw("found.json", "rest")
    assert [path.name for path in Path("rest").rglob("*.png")] == ["a.png"]


@pytest.mark.parametrize(
    "content", ["[]", "[3]", '[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', "{", '{"AP": 1}']
)
def test_other_json_is_not_drawn(content):
    Path("x.json").write_text(content, encoding="utf-8")
    with pytest.raises(detr.InputError, match=naming("x.json")):
        detr.draw("x.json")


def test_saved_masks_are_drawn_too():
    save_weights(tiny_model(overrides={"model.masks": True}), "m.safetensors")
    IMAGE.save("a.png")
    detr.predict("m.safetensors", "a.png", "first", json="found.json", threshold=0)
    detr.draw("found.json", "second")
    assert Path("second/a.png").read_bytes() == Path("first/a.png").read_bytes()


def insects(count):
    corners = np.array([(600 + 60 * (n % 20), 600 + 60 * (n // 20)) for n in range(count)], np.float32)
    return detr.Detections(
        np.hstack([corners, corners + 26]), np.ones(count), np.zeros(count, int), Classes(("fly",), (3,))
    )


def test_small_objects_in_a_crowd_stay_visible_and_get_a_legend():
    photo, found = Image.new("RGB", (3000, 2000), "white"), insects(200)
    plain, whole = (np.asarray(found.draw(photo, legend=legend)) for legend in (False, True))
    assert 0 < (plain != 255).any(2).sum() <= 200 * (27**2 - 23**2)  # outlines of two pixels, and no captions
    rows, columns = np.nonzero((plain != whole).any(2))
    assert rows.max() < 600 and columns.max() < 600 and (whole[rows, columns] == colour_of(3)).all(1).any()
    assert found.draw(photo, style="dots").getpixel((613, 613)) == colour_of(3)
    assert insects(3).draw(photo, legend=False) != insects(3).draw(photo, captions=False)


def test_a_blur_leaves_no_detail_in_a_box_and_changes_nothing_far_from_it():
    noise = np.random.default_rng(0).integers(256, size=(700, 700, 3), dtype=np.uint8)
    drawn = np.array(insects(1).draw(Image.fromarray(noise), style="blur"))
    assert drawn[600:627, 600:627].std() < 0.15 * noise.std()
    drawn[595:632, 595:632] = noise[595:632, 595:632]
    assert (drawn == noise).all()


def test_an_encoded_image_is_read_as_its_file_is():
    (exif := Image.Exif())[0x0112] = 6
    IMAGE.save("turned.jpg", exif=exif, quality=100)
    predictor, content = Predictor(BlockFinder()), Path("turned.jpg").read_bytes()
    expected = predictor.predict("turned.jpg")
    with Path("turned.jpg").open("rb") as file, tempfile.SpooledTemporaryFile() as upload:
        upload.write(content)
        upload.seek(0)
        each = [
            predictor.predict(one) for one in (content, bytearray(content), io.BytesIO(content), file, upload)
        ]
        with pytest.raises(detr.InputError, match="seek"):
            predictor.predict(file)
    for found in (*each, *predictor.predict([content, memoryview(content)]), *predictor.stream(content)):
        assert found.to_list() == expected.to_list() and found.draw() == expected.draw()
    with pytest.raises(detr.InputError, match=naming(9)):
        predictor.predict(b"not a JPG")


def test_new_weights_count_with_the_error_that_was_stated(weights, shapes):
    assert (
        run("thresholds", weights, "--counts", "--data", shapes, "-o", "m.safetensors", "--json", "t.json")
        == 0
    )
    stated = json.loads(Path("t.json").read_bytes())["per_class"]
    settings = detr.load("m.safetensors").settings
    assert settings.thresholds() == [each["threshold"] for each in stated.values()] != [0.5] * len(stated)
    counts = detr.evaluate("m.safetensors", shapes, counts="scored.csv", output="report")["counts"]
    given = (f"--threshold={name}={each['threshold']!r}" for name, each in stated.items())
    assert run("eval", weights, "--data", shapes, *given, "--json", "e.json") == 0
    assert json.loads(Path("e.json").read_bytes())["counts"] == counts
    assert counts["per_class"] == {
        name: {key: each[key] for key in ("mean_error", "bias")} for name, each in stated.items()
    }
    detr.predict("m.safetensors", shapes / "val", counts="found.csv")
    assert sorted(table("found.csv")) == sorted(table("scored.csv"))


def test_thresholds_replace_no_other_weights(weights, shapes):
    options = {"min_recall": 0.5, "data": shapes}
    for _ in range(2):
        detr.thresholds(weights, "m.safetensors", **options)
    save_weights(tiny_model(("other",)), "other.safetensors")
    for output in ("other.safetensors", weights):
        content = Path(output).read_bytes()
        with pytest.raises(detr.InputError, match=naming(Path(output).name)):
            detr.thresholds(weights, output, **options)
        assert Path(output).read_bytes() == content


@pytest.mark.parametrize(
    "target", [{}, {"min_precision": 90}, {"min_recall": 0}, {"min_recall": 0.5, "counts": True}]
)
def test_thresholds_need_one_possible_target(weights, shapes, target):
    with pytest.raises(detr.InputError, match="--min-"):
        detr.thresholds(weights, "m.safetensors", data=shapes, **target)


def test_a_raw_export_applies_its_new_thresholds_inside_the_graph(weights, shapes):
    photo = min((shapes / "val").iterdir())

    def scores(file):
        with Image.open(photo) as image:
            return onnxruntime.InferenceSession(file).run(["scores"], {"image": np.asarray(image)})[0]

    assert run("export", weights, "-o", "all.onnx", "--raw", "--size", 96, 128, "--threshold", 0) == 0
    choices = detr.thresholds("all.onnx", "some.onnx", counts=True, data=shapes)
    assert detr.load("some.onnx").settings.thresholds() == [each.threshold for each in choices.values()]
    assert (
        0 < len(scores("some.onnx")) == len(detr.load("some.onnx").predict(photo)) < len(scores("all.onnx"))
    )
