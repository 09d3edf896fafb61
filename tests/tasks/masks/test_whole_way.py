"""The demo's shapes, with masks, from training to int8."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from pycocotools import mask as coco

import detr
from detr.cli import main
from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.data.synthetic import write_shapes
from detr.tasks import SHAPE_TASKS
from detr.tasks.masks.polygons import rle_of
from tests.tasks.masks.test_mask_ap import by_pycocotools
from tests.training.runs import OVERFITTING, assert_same_end, entries, train

SHAPES = OVERFITTING | {"model.masks": True, "data.resize": "stretch", "data.max_size": 64, "train.lr": 2e-3}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), train=4, val=2, size=(96, 96), boxes=(1, 2))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("runs") / "run", SHAPES, "auto")


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_masks_are_learned_logged_and_scored_as_pycocotools_does(run, data, tmp_path, stand_in_vit):
    assert run.metrics["mask_AP50"] >= 0.9 and run.metrics["mask_AP"] > 0.6
    assert {"loss_mask", "loss_dice"} <= entries(run.folder, "loss_mask")[-1].keys()
    for _ in range(2):  # it knows its own files again
        found = detr.evaluate(
            run.best, data, split="train", save_results=tmp_path / "r.json", output=tmp_path
        )
    assert found["masks"]["AP"] == pytest.approx(run.metrics["mask_AP"])
    expected = by_pycocotools(data / "annotations" / "instances_train.json", tmp_path / "r.json", "segm")
    assert list(found.by_task["masks"].figures.values()) == pytest.approx(expected, abs=1e-6)
    assert "<h3>Masks</h3>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_resumed_run_ends_with_the_same_bits(data, tmp_path):
    short = SHAPES | {"train.epochs": 4, "data.preset": "crops"}
    train(data, tmp_path / "whole", short, "auto")
    train(data, tmp_path / "cut", short | {"train.max_steps": 2}, "auto")
    assert main(["resume", str(tmp_path / "cut"), "train.max_steps=null"]) == 0
    assert_same_end(tmp_path / "whole", tmp_path / "cut")


def test_fine_tuning_adds_a_mask_head_or_keeps_one(data, run, tmp_path):
    short = {"data.root": data, "train.epochs": 1, "train.trackers": [], "data.workers": 0}
    for name, source, masks in (
        ("boxes", run.best, False),
        ("added", tmp_path / "boxes", True),
        ("kept", run.best, None),
    ):
        own = {"train.init_from": source, "train.output_dir": tmp_path / name} | (
            {} if masks is None else {"model.masks": masks}
        )
        assert ("mask_AP" in detr.train("finetune", short | own).metrics) == (masks is not False)


def test_predictions_carry_masks_everywhere(run, data, tmp_path):
    photo = min((data / "train").iterdir())
    found = detr.load(run.best).predict(photo)
    assert len(found) and found.masks.shape == (len(found), 96, 96)
    assert (found.to_supervision().mask == found.masks).all()
    changed = (np.asarray(found.draw(captions=False)) != np.asarray(found.image)).any(2)
    assert changed[found.masks.any(0)].mean() > 0.99
    assert main(["predict", str(run.best), str(photo), "--json", str(tmp_path / "rows.json")]) == 0
    rows = json.loads((tmp_path / "rows.json").read_bytes())
    assert (np.stack([coco.decode(row["segmentation"]) for row in rows]) == found.masks).all()

    for name in ("coco", "yolo", "label_studio"):
        assert main(["label", str(run.best), str(photo), "-o", str(tmp_path / name), "--format", name]) == 0
        outlines = (
            open_dataset(DataConfig(root=str(tmp_path / name)), tasks=SHAPE_TASKS)
            .splits["train"]
            .annotations.by_task["masks"]
        )
        for outline, mask in zip(outlines.each(), found.masks, strict=True):
            assert len(outline) < 30 and iou(coco.decode(rle_of(outline, (96, 96))) > 0, mask) > 0.9


def test_a_mask_from_a_tile_lies_where_its_tile_does(run, data):
    predictor, picture = detr.load(run.best), Image.open(min((data / "train").iterdir()))
    alone = predictor.predict(picture)[0]
    (canvas := Image.new("RGB", (300, 200), picture.getpixel((0, 0)))).paste(picture, (204, 104))
    masks = predictor.predict(canvas, tile=96).masks
    assert masks.shape[1:] == (200, 300)
    assert max(iou(mask, np.pad(alone.masks[0], ((104, 0), (204, 0)))) for mask in masks) > 0.75


def test_a_raw_export_and_its_int8_keep_the_masks(run, data, tmp_path):
    single, photo = detr.export(run.best, tmp_path / "float.onnx", raw=True), min((data / "train").iterdir())
    assert detr.evaluate(single, data, split="train")["masks"]["AP"] == pytest.approx(
        run.metrics["mask_AP"], abs=5e-3
    )
    result = detr.quantize(single, data, int8 := tmp_path / "int8.onnx", split="train", max_ap_drop=20)
    assert result.after.by_task["masks"] == pytest.approx(
        detr.evaluate(int8, data, split="train")["masks"]["AP"]
    )
    losses = (
        result.before.AP - result.after.AP,
        result.before.by_task["masks"] - result.after.by_task["masks"],
    )
    assert result.loss == pytest.approx(100 * max(losses))

    for file in (single, int8):
        session, picture = onnxruntime.InferenceSession(file), Image.open(photo).resize((128, 128))
        (masks,), expected = (
            session.run(["masks"], {"image": np.asarray(picture)}),
            detr.load(file).predict(picture),
        )
        assert masks.shape == expected.masks.shape and iou(masks, expected.masks) > 0.98
    blank = np.full((40, 50, 3), 240, np.uint8)
    assert session.run(["masks"], {"image": blank})[0].shape == (len(detr.load(int8).predict(blank)), 40, 50)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["fp16", "portable"])
def test_the_other_forms_keep_the_mask_ap(run, data, tmp_path, flag):
    file = detr.export(run.best, tmp_path / "m.onnx", **{flag: True})
    assert detr.evaluate(file, data, split="train")["masks"]["AP"] == pytest.approx(
        run.metrics["mask_AP"], abs=0.02
    )
