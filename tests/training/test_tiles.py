"""A model that is trained on tiles predicts on tiles, in every command and with no flag."""

import json
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw

import detr
from detr.cli import main
from detr.structures.tiling import Tiling
from tests.data.files import write
from tests.training.runs import entries, train

CLASSES = {"red": (230, 30, 30), "blue": (30, 30, 230)}
LEARNING = {
    "model.backbone.context": None,
    "model.backbone.last_stride": 16,
    "model.backbone.maps": 2,
    "data.tile": 128,
    "data.crop": 64,
    "data.cache_gb": 1,
    "train.batch_size": 8,
    "train.epochs": 60,
    "train.eval_every": 60,
    "train.lr": 2e-3,
    "train.backbone_lr_factor": 1,
}


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    """Dots of 12 pixels on pictures of 384×256, as YOLO files. One in twelve is blue."""
    folder, rng = tmp_path_factory.mktemp("dots"), np.random.default_rng(0)
    for split, count in (("train", 16), ("val", 6)):
        for number in range(count):
            picture, rows = Image.new("RGB", (384, 256), "grey"), []
            for place, cell in enumerate(rng.permutation(24)[:6]):
                x, y = 64 * np.array(divmod(cell, 4)) + rng.integers(4, 48, 2)
                label = int(place == 0 and number % 2 == 0)
                ImageDraw.Draw(picture).ellipse((x, y, x + 11, y + 11), list(CLASSES.values())[label])
                rows.append(f"{label} {(x + 6) / 384} {(y + 6) / 256} {12 / 384} {12 / 256}")
            write(folder / split / "labels" / f"{number}.txt", "\n".join(rows))
            (folder / split / "images").mkdir(exist_ok=True)
            picture.save(folder / split / "images" / f"{number}.png")
    write(folder / "data.yaml", "train: train/images\nval: val/images\nnames: [red, blue]")
    return folder


@pytest.fixture(scope="module")
def run(dots, tmp_path_factory):
    return train(dots, tmp_path_factory.mktemp("tiled"), LEARNING, name="auto")


def test_the_rare_class_is_learned_and_eval_scores_as_validation_did(dots, run):
    metrics = detr.evaluate(run.best, dots).metrics
    assert metrics.figures == pytest.approx(run.metrics, abs=1e-3)
    assert metrics.figures["AP50"] > 0.9


def test_a_pass_over_the_whole_picture_is_left_out_where_it_does_not_help(run):
    tiling = detr.load(run.best).settings.tiling
    assert (tiling.side, tiling.whole_picture) == (128, False)


def test_predict_finds_each_dot_once(dots, run):
    found = detr.load(run.best).predict(dots / "val" / "images" / "0.png", threshold=0.5)
    assert sorted(found.names) == ["blue", *["red"] * 5]
    assert np.abs(found.boxes[:, 2:] - found.boxes[:, :2] - 12).max() < 4


def test_eval_takes_other_tiles_and_nms(dots, run, tmp_path):
    def ap50(*flags):
        assert (
            main(["eval", str(run.best), "--data", str(dots), "--json", str(tmp_path / "m.json"), *flags])
            == 0
        )
        return json.loads((tmp_path / "m.json").read_bytes())["AP50"]

    assert ap50("--tile", "0") < 0.5 < ap50("--tile", "128", "--nms", "0.5")


def test_the_export_and_its_int8_form_tile_too(dots, run, tmp_path):
    export = detr.export(run.best, tmp_path / "float.onnx", data=dots)
    assert detr.evaluate(export, dots).metrics.figures["AP"] == pytest.approx(run.metrics["AP"], abs=5e-3)
    detr.quantize(export, dots, tmp_path / "int8.onnx", max_ap_drop=10)
    assert detr.load(tmp_path / "int8.onnx").settings.tiling == detr.load(run.best).settings.tiling
    assert detr.evaluate(tmp_path / "int8.onnx", dots).metrics.figures["AP"] >= run.metrics["AP"] - 0.105


def test_training_warns_of_classes_that_are_too_small_to_see(dots, tmp_path, capsys):
    train(dots, tmp_path, {"train.max_steps": 1})
    printed = " ".join("".join(capsys.readouterr()).split())
    assert re.search("384×256.*96×64", printed)
    assert "red (3.0×3.0)" in printed and "data.tile=auto" in printed


def test_another_preset_is_applied_to_the_tiles_and_one_that_mixes_images_is_refused(dots, tmp_path):
    keys = {"data.tile": 64, "data.val_limit": 1, "train.max_steps": 2}
    assert (
        detr.load(train(dots, tmp_path / "detr", keys | {"data.preset": "detr"}).best).settings.tiling.side
        == 64
    )
    with pytest.raises(detr.InputError, match=r"data\.preset=.*data\.tile"):
        train(dots, tmp_path / "mosaic", keys | {"data.preset": "mosaic"})


def test_the_data_check_gives_box_sizes_by_class(dots, capsys):
    assert main(["data", "check", str(dots)]) == 0
    assert "12×12" in "".join(capsys.readouterr())


def test_validating_on_the_middle_tiles_gives_about_the_same_score(dots, run, tmp_path):
    keys = LEARNING | {"train.init_from": run.best, "train.max_steps": 1, "data.val_tiles": 4}
    part = train(dots, tmp_path, keys, name="auto")
    assert part.metrics["AP50"] > 0.9 and part.metrics["AP"] != run.metrics["AP"]
    assert detr.load(part.best).settings.tiling == Tiling(128, whole_picture=False)


def test_a_second_run_that_goes_wrong_keeps_the_weights_that_it_began_with(dots, run, tmp_path):
    keys = LEARNING | {"train.init_from": run.best, "train.epochs": 2, "train.lr": 0.05, "train.ema": 0}
    second = train(dots, tmp_path, keys, name="auto")
    assert entries(tmp_path, "AP")[-1]["AP"] < run.metrics["AP"] - 0.1
    assert second.metrics == pytest.approx(run.metrics, abs=1e-6)
    assert detr.evaluate(second.best, dots).metrics.figures == pytest.approx(run.metrics, abs=1e-3)
