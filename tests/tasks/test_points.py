"""Rotated boxes and keypoints, from the augmentations to int8."""

import csv
import json
import logging
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import detr
from detr.cli import main
from detr.config import DataConfig
from detr.data.seeding import global_generators_restored, seed_sample
from detr.data.transforms.presets import PRESETS, build_augmentation
from detr.data.transforms.sample import Sample
from detr.inference.predictor import Predictor
from detr.losses import Criterion, total_loss
from detr.media.video import writing_video
from detr.runs.folder import RunFolder
from detr.structures.batch import Batch
from detr.structures.preprocessing import Preprocessing
from detr.structures.quadrilaterals import areas, bounds, ious
from detr.structures.split import Annotations, Split
from detr.training.stepping.context_cache import ContextCache
from detr.weights.file import save_weights
from tests.inference.blocks import picture
from tests.serving.served import Held
from tests.tasks.bars import COLOURS, corner_gap, opened, write_bars
from tests.tiny import REAL_TIME, lively_model, tiny_model
from tests.training.runs import OVERFITTING, assert_same_end, train, train_auto

BOTH = {"model.rotated": True, "model.keypoints": True}
BARS = (
    OVERFITTING
    | BOTH
    | {"data.resize": "stretch", "data.max_size": 64, "train.lr": 2e-3, "train.epochs": 240}
)
BARS |= {"train.eval_every": 240}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("bars"), {"train": 4, "val": 2}, size=(128, 96))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("runs") / "run", BARS, "auto")


@pytest.fixture(scope="module")
def photo(data):
    return data / "train" / "train1.png"


@pytest.mark.parametrize(
    "keys",
    [
        *({"preset": name, "rotation": 180} for name in PRESETS if name not in ("mixup", "mosaic_mixup")),
        {"preset": "crops", "crop": 128, "distortion": 1, "rotation": 180},
        {"preset": "hflip", "tile": 64, "rotation": 90},
        {"preset": "basic", "albumentations": [{"name": "HorizontalFlip"}, {"name": "Rotate", "p": 1}]},
        {"preset": "basic", "albumentations": [{"name": "GridDistortion", "p": 1}]},
    ],
    ids=str,
)
def test_both_follow_the_picture(data, keys):
    config, split = DataConfig(image_size=128, max_size=192, **keys), opened(data).splits["train"]
    augment, hits, fits = build_augmentation(config, Preprocessing(config.resize_rule())), [], []
    for place in range(20):
        with global_generators_restored():
            sample = augment(split, place % 4, seed_sample(0, 0, place))
        pixels, poses = np.asarray(sample.image).astype(int), sample.by_task["keypoints"]
        for corners, points, box in zip(sample.corners, poses.points, sample.boxes, strict=True):
            assert areas(corners) > 0
            is_inside = ((corners > 2) & (corners < np.subtract(sample.image.size, 2))).all()
            if is_inside and np.isfinite(points).all() and areas(corners) > 99:
                # The two ends differ in colour from each other, and from the middle of the bar.
                ends, middle = pixels[*points.T[::-1].astype(int)], pixels[*corners.mean(0)[::-1].astype(int)]
                hits.append(min(np.abs(ends - middle).max(1).min(), np.abs(ends[0] - ends[1]).max()) > 60)
                fits.append(np.abs(bounds(corners) - box).max())
    assert len(hits) > 1 and np.mean(hits) > 0.85 and np.median(fits) < 2


@pytest.mark.parametrize(
    "keys", [{"preset": "hflip"}, {"preset": "basic", "albumentations": [{"name": "HorizontalFlip"}]}]
)
def test_a_mirror_swaps_left_and_right(data, keys):
    config, split = DataConfig(image_size=96, **keys), opened(data).splits["train"]
    augment, seen = build_augmentation(config, Preprocessing(config.resize_rule())), set()
    for place in range(8):
        sample = augment(split, 0, np.random.default_rng(place))
        is_mirrored = sample.boxes[0, 0] > 60
        seen.add(
            (
                is_mirrored,
                sample.image.getpixel(sample.by_task["keypoints"].points[0, 0].astype(int).tolist()),
            )
        )
    assert seen == {(False, COLOURS["left_end"]), (True, COLOURS["right_end"])}


@pytest.mark.parametrize("name", ["relation_detr", "deformable_detr", "dino_pp", *REAL_TIME])
def test_every_deformable_family_trains_and_predicts(name, photo):
    model = lively_model(name, BOTH | {"model.skeletons": [{"names": ["a", "b"]}, {"names": ["b"]}]})
    for boxes in (3, 0):  # every process must give a gradient, with or without objects
        batch = Batch.of_noise(2, (64, 64), boxes, model.module.tasks)
        model.module.train().zero_grad()
        total_loss(Criterion(model.config.loss)(model.module(batch), batch.targets)).backward()
        heads = [
            each.grad
            for key, each in model.module.named_parameters()
            if key.startswith(("rotated", "keypoint"))
        ]
        assert all(torch.isfinite(each).all() and bool(each.any()) == bool(boxes) for each in heads)
    found = Predictor(model).predict(photo, threshold=0)
    assert found.rotated.shape == (len(found), 5) and np.isfinite(found.rotated).all()
    assert ((found.keypoints[..., 2] > 0).sum(1) == 2 - found.labels).all()
    assert [len(row["keypoints"]) for row in found.to_list()] == [
        3 * len(each) for each in found.keypoint_names
    ]


def test_both_are_learned_on_a_stretched_picture_and_scored(run, data, tmp_path, stand_in_vit):
    assert run.metrics["rotated_AP75"] > 0.8 and run.metrics["keypoint_AP50"] > 0.9
    found = detr.evaluate(run.best, data, split="train", save_results=tmp_path / "r.json", output=tmp_path)
    again = detr.evaluate(data=data, split="train", results=tmp_path / "r.json")
    for task, name in (("rotated", "rotated_AP"), ("keypoints", "keypoint_AP")):
        assert found[task]["AP"] == pytest.approx(run.metrics[name]) == again[task]["AP"]
        assert found[task]["error"]["median"] < 4
        assert f"<h3>{task.title()}</h3>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_predictions_carry_both_everywhere(run, data, photo, tmp_path):
    found, true = detr.load(run.best).predict(photo), opened(data).splits["train"].annotations[:2]
    order = np.argsort(found.boxes[:, 0])
    assert np.diag(ious(found.corners[order], true.corners)).min() > 0.7
    assert np.abs(found.keypoints[order, :, :2] - true.by_task["keypoints"].points).max() < 4
    assert found.keypoint_names == [tuple(COLOURS)] * 2
    extra = found.to_supervision().data
    assert (extra["xyxyxyxy"] == found.corners).all() and (extra["keypoints"] == found.keypoints).all()
    blank = Image.new("RGB", (128, 96))
    marked = np.asarray(found.draw(blank, captions=False)).any(2)
    assert marked[*np.r_[found.corners[0], found.keypoints[0, :, :2]].round().astype(int).T[::-1]].all()

    rows, table = tmp_path / "rows.json", tmp_path / "rows.csv"
    assert main(["predict", str(run.best), str(photo), "--json", str(rows), "--csv", str(table)]) == 0
    first = json.loads(rows.read_bytes())[0]
    assert (first["rotated"], first["corners"]) == (found.rotated[0].tolist(), found.corners[0].tolist())
    cells = next(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    assert [float(cells[key]) for key in ("angle", "point_right_end_y")] == pytest.approx(
        [first["rotated"][4], first["keypoints"][4]], abs=1e-3
    )
    assert main(["draw", str(rows), "-o", str(tmp_path / "drawn")]) == 0

    for name in ("coco", "label_studio"):
        written = (
            opened(detr.label(run.best, photo, tmp_path / name, format=name)).splits["train"].annotations
        )
        assert corner_gap(written.corners, found.corners) < 0.01
        assert written.by_task["keypoints"].points == pytest.approx(found.keypoints[..., :2], abs=0.01)


def test_shapes_from_a_tile_lie_where_their_tile_does(run, photo):
    predictor, picture = detr.load(run.best), Image.open(photo).resize((96, 96))
    alone = predictor.predict(picture)[0]
    (canvas := Image.new("RGB", (300, 200), picture.getpixel((0, 0)))).paste(picture, (204, 104))
    found = predictor.predict(canvas, tile=96)
    row = ious(found.corners, alone.corners + np.array([204, 104]))[:, 0].argmax()
    assert corner_gap(found.corners[row], alone.corners[0] + (204, 104)) < 5
    assert found.keypoints[row, :, :2] == pytest.approx(alone.keypoints[0, :, :2] + (204, 104), abs=3)


def test_a_raw_export_and_its_int8_keep_both(run, data, photo, tmp_path):
    single = detr.export(run.best, tmp_path / "float.onnx", raw=True)
    result = detr.quantize(single, data, int8 := tmp_path / "int8.onnx", split="train", max_ap_drop=20)
    assert result.before.by_task == pytest.approx(
        {"rotated": run.metrics["rotated_AP"], "keypoints": run.metrics["keypoint_AP"]}, abs=5e-3
    )
    assert all(result.after.by_task[task] > before - 0.2 for task, before in result.before.by_task.items())
    for file in (single, int8):
        corners, points = onnxruntime.InferenceSession(file).run(
            ["rotated", "keypoints"], {"image": np.asarray(Image.open(photo))}
        )
        expected = detr.load(file).predict(photo)
        assert corners == pytest.approx(expected.corners, abs=1) and points == pytest.approx(
            expected.keypoints, abs=1
        )
        assert expected.keypoint_names == [tuple(COLOURS)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["fp16", "portable"])
def test_the_other_forms_keep_both(run, data, tmp_path, flag):
    found = detr.evaluate(detr.export(run.best, tmp_path / "m.onnx", **{flag: True}), data, split="train")
    assert (found["rotated"]["AP"], found["keypoints"]["AP"]) == pytest.approx(
        (run.metrics["rotated_AP"], run.metrics["keypoint_AP"]), abs=0.03
    )


@pytest.mark.slow
def test_a_file_of_free_batches_and_sizes_gives_both(photo, tmp_path):
    model = lively_model("auto", BOTH | {"model.skeletons": [{"names": ["a", "b"]}, {"names": ["b"]}]})
    save_weights(model, weights := tmp_path / "m.safetensors")
    file = detr.export(weights, tmp_path / "m.onnx", dynamic=True)
    found, expected = (detr.load(each).predict(photo, threshold=0)[:3] for each in (file, weights))
    assert found.keypoints == pytest.approx(expected.keypoints, abs=0.1)
    assert corner_gap(found.corners, expected.corners) < 0.1


def test_a_resumed_run_ends_with_the_same_bits(data, tmp_path):
    short = BARS | {"train.epochs": 4, "data.preset": "crops"}
    train(data, tmp_path / "whole", short, "auto")
    train(data, tmp_path / "cut", short | {"train.max_steps": 2}, "auto")
    assert main(["resume", str(tmp_path / "cut"), "train.max_steps=null"]) == 0
    assert_same_end(tmp_path / "whole", tmp_path / "cut")


def test_fine_tuning_adds_heads_or_keeps_them_and_unused_labels_are_named(data, run, tmp_path, caplog):
    def tuned(name, source, keys):
        own = {"data.root": data, "train.epochs": 1, "train.trackers": [], "data.workers": 0}
        with caplog.at_level(logging.WARNING, "detr"):
            caplog.clear()
            result = detr.train(
                "finetune", own | keys | {"train.init_from": source, "train.output_dir": tmp_path / name}
            )
        return (
            "rotated_AP" in result.metrics,
            "keypoint_AP" in result.metrics,
            "model.keypoints=true" in caplog.text,
        )

    assert tuned("boxes", run.best, dict.fromkeys(BOTH, False)) == (False, False, False)
    assert tuned("added", tmp_path / "boxes", {"model.rotated": True}) == (True, False, True)
    assert tuned("kept", run.best, {}) == (True, True, False)


def test_auto_turns_the_bars_and_does_not_mirror_points_of_no_side(data, tmp_path, stand_in_weights):
    root = detr.convert_data(data, tmp_path / "data")
    for file in (root / "annotations").iterdir():
        file.write_text(file.read_text(encoding="utf-8").replace("left_end", "head"), encoding="utf-8")
    config = RunFolder(train_auto(root, tmp_path / "run", BOTH).folder).read_config()
    assert (config.data.flip, config.data.rotation > 0) == (False, True)
    assert config.model.skeletons == [{"names": ["head", "right_end"], "links": [[0, 1]]}]


@pytest.mark.parametrize("key", BOTH)
def test_labels_without_them_are_refused(few_shapes, tmp_path, key):
    boxes = detr.convert_data(few_shapes, tmp_path / "boxes", {"model.masks": False})
    with pytest.raises(detr.InputError, match=f"{key}=false"):
        train(boxes, tmp_path / "run", {key: True})


def test_kept_classes_and_unlabelled_images_teach_both_in_two_processes_and_resume(data, tmp_path):
    old = tiny_model(("star",), overrides=BOTH | {"model.skeletons": [{"names": list("abc")}]})
    save_weights(old.with_settings(threshold=0.001), source := tmp_path / "old.safetensors")
    photos = write_bars(tmp_path / "more", {"train": 2}, seed=1) / "train"
    keys = BOTH | {
        "train.init_from": source,
        "train.keep_classes": True,
        "data.unlabelled": photos,
        "train.epochs": 3,
    }
    whole = train(data, tmp_path / "whole", keys)
    assert set(detr.load(whole.last).predict(photos / "train1.png", threshold=0).keypoint_names) == {
        tuple(COLOURS),
        tuple("abc"),
    }
    train(data, tmp_path / "cut", keys | {"train.max_steps": 3})
    assert_same_end(train(data, tmp_path / "cut", keys | {"train.resume": True}).folder, whole.folder)
    assert train(data, tmp_path / "two", keys, processes=2).steps == 3


def test_tracks_carry_both(tmp_path):
    with writing_video(clip := tmp_path / "clip.mp4", 10) as add:
        for left in range(10, 40, 3):
            add(picture((128, 128), ("red", left, 20, left + 40, 60)))
    detr.track(Predictor(Held(None, points=True)), clip, json=tmp_path / "rows.json")
    last = json.loads((tmp_path / "rows.json").read_bytes())[-1]
    assert last["track"] == 1 and last["keypoints"] == pytest.approx([57, 40, 1], abs=1)
    assert last["rotated"][:4] == pytest.approx([57, 40, 28.3, 28.3], abs=1.5)


def test_quarter_turns_keep_upright_boxes_tight(data):
    config, split = DataConfig(image_size=96, preset="basic", rotation=180), opened(data).splits["train"]
    split, seen = replace(split, annotations=split.annotations.for_tasks()), set()
    for seed in range(20):
        sample = build_augmentation(config, Preprocessing(config.resize_rule()))(
            split, 0, np.random.default_rng(seed)
        )
        rows, columns = np.nonzero(np.asarray(sample.image)[..., 1] > 190)
        assert bounds(sample.boxes.reshape(-1, 2)) == pytest.approx(bounds(np.c_[columns, rows] + 0.5), abs=3)
        seen.add(np.round(sample.view, 3).tobytes())
    assert len(seen) >= 4


def test_cached_features_turn_with_the_sample():
    model = tiny_model(name="auto")
    split = Split.of_images(
        "a",
        model.classes,
        files=["a"],
        sizes=[(64, 64)],
        objects=[Annotations.of_boxes(np.zeros((0, 4)), np.zeros(0, int))],
    )
    features, sample = (
        torch.randn(4, 4, 3),
        Sample(Image.new("RGB", (64, 64)), np.zeros((0, 4)), np.zeros(0, int)),
    )
    view = sample.turned(90, (32, 32), (64, 64)).view
    seen = ContextCache(model, split, 1e6, "fp32").view(
        features, 0, torch.device("cpu"), view, (64, 64), (64, 64)
    )
    torch.testing.assert_close(seen, features.rot90(-1))


def test_points_without_names_and_odd_names_outlast_config_yaml(data, tmp_path):
    root = detr.convert_data(data, tmp_path / "data")
    for file in (root / "annotations").iterdir():
        text = file.read_text(encoding="utf-8").replace("left_end", "010").replace("right_end", "${no} 猫")
        file.write_text(text, encoding="utf-8")
    train(root, tmp_path / "run", {"model.keypoints": True, "train.max_steps": 1})
    found = detr.load(detr.train(tmp_path / "run", {"train.max_steps": 2}).last).predict(
        np.zeros((9, 9, 3), np.uint8), threshold=0
    )
    assert found.keypoint_names[0] == ("010", "${no} 猫")
