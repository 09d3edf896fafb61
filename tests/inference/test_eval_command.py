import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detr
from detr.cli import main
from detr.inference.predictor import Predictor
from detr.inference.splits import detect_split
from detr.weights.file import save_weights
from tests.evaluation.cases import as_coco, make_split, pycocotools_evaluation, random_case
from tests.inference.blocks import BlockFinder, picture
from tests.inference.messages import naming, warnings_naming
from tests.tiny import tiny_model


def run(*arguments):
    return main([str(argument) for argument in arguments])


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def write_blocks(folder, categories, split="val", labelled=True):
    """One picture with a red and a lime block. `categories` maps the names for them, and any more, to ids."""
    (folder / split).mkdir(parents=True)
    picture((128, 128), ("red", 0, 0, 40, 40), ("lime", 60, 60, 100, 100)).save(folder / split / "a.png")
    boxes = zip(categories.values(), ([0, 0, 40, 40], [60, 60, 40, 40]) if labelled else (), strict=False)
    labels = {
        "images": [{"id": "first", "file_name": "a.png", "width": 128, "height": 128}],
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
        "annotations": [{"id": 0, "image_id": "first", "category_id": n, "bbox": box} for n, box in boxes],
    }
    write(folder / "annotations" / f"instances_{split}.json", labels)
    return folder


def test_cocos_example_gives_its_published_figures(shared_data, tmp_path):
    folder = shared_data / "coco_eval"
    results = folder / "instances_val2014_fakebbox100_results.json"
    data = folder / "instances_val2014_100.json"
    assert run("eval", "--results", results, "--data", data, "--json", tmp_path / "m.json") == 0
    expected, figures = read(folder / "expected_bbox_stats.json"), read(tmp_path / "m.json")
    assert [figures[name] for name in expected["names"]] == pytest.approx(expected["bbox"], abs=1e-12)


def test_a_results_file_needs_neither_images_nor_torch(tmp_path):
    truth, results = as_coco(*random_case(3, text_ids=True))
    write(tmp_path / "labels.json", truth), write(tmp_path / "found.json", results)
    script = (
        "import sys, detr; detr.evaluate(data='labels.json', results='found.json', output='out');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    figures = list(read(tmp_path / "out" / "metrics.json").values())[:12]
    assert figures == pytest.approx(pycocotools_evaluation(truth, results).stats, abs=1e-12)
    assert "could not be read" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_predict_and_eval_give_the_same_detections(weights, shapes, tmp_path):
    saved, predicted = tmp_path / "saved.json", tmp_path / "predicted.json"
    direct = detr.evaluate(weights, shapes, save_results=saved, threshold=0.02)
    assert run("predict", weights, shapes / "val", "--threshold", 0, "--json", predicted) == 0
    one, other = (
        [(r["category_id"], r["score"], r["bbox"]) for r in read(file)] for file in (saved, predicted)
    )
    assert direct["AP"] > 0.1
    assert one == other and len(one) == 5 * 36
    for file in (saved, predicted):
        assert (
            detr.evaluate(data=shapes, results=file, output=tmp_path, threshold=0.02).to_dict()
            == direct.to_dict()
        )
        assert "could not be read" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_batches_and_threads_change_nothing(weights, tmp_path):
    sizes = np.array([(64, 64), (64, 128), (64, 70), (128, 64), (64, 90), (64, 64), (64, 120)])
    for number, size in enumerate(sizes):
        noise = np.random.default_rng(number).integers(256, size=(*size, 3), dtype=np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{number}.png")
    files = [tmp_path / f"{number}.png" for number in range(len(sizes))]
    split = make_split([], len(sizes), names=("circle", "square", "triangle"), files=files)
    split.sizes[:] = sizes
    alone = detect_split(detr.load(weights), split)
    together = detect_split(detr.load(weights), split, batch_size=8, workers=2)
    assert together.images.tolist() == alone.images.tolist()
    assert together.scores == pytest.approx(alone.scores, abs=1e-5)


def test_labels_drawn_before_the_exif_rotation_are_followed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture((640, 480), ("red", 0, 0, 320, 240)).save(tmp_path / "a.png", exif=exif)
    split = make_split([], 1, names=("red",), files=[tmp_path / "a.png"])
    split.upright[:] = False
    assert detect_split(Predictor(BlockFinder()), split).boxes[0] == pytest.approx([0, 0, 320, 240], abs=2)


@pytest.mark.parametrize("batch_size", [1, pytest.param(8, marks=pytest.mark.slow, id="one process is idle")])
def test_two_processes_count_each_image_once(weights, shapes, tmp_path, batch_size):
    one, two = (
        detr.evaluate(weights, shapes, processes=n, batch_size=batch_size, save_results=tmp_path / str(n))
        for n in (1, 2)
    )
    assert [row["image_id"] for row in read(tmp_path / "2")] == [
        row["image_id"] for row in read(tmp_path / "1")
    ]
    assert 0.1 < one["AP"] < 0.9
    assert two.metrics.figures == pytest.approx(one.metrics.figures, abs=1e-6)


@pytest.mark.slow
def test_an_image_that_one_process_cannot_read_ends_both(weights, shapes, tmp_path, capfd):
    broken = sorted((shutil.copytree(shapes, tmp_path / "data") / "val").iterdir())[1]
    broken.write_bytes(broken.read_bytes()[:1500])
    assert run("eval", weights, "--data", tmp_path / "data", "--processes", 2) == 2
    assert broken.name in capfd.readouterr().err


def test_classes_are_joined_by_name_and_a_mismatch_is_reported(tmp_path, capsys):
    data = write_blocks(tmp_path, {"Red": 7, "green": 0})
    evaluation = detr.evaluate(Predictor(BlockFinder()), data, save_results=tmp_path / "found.json")
    assert {name: row["AP"] for name, row in evaluation["per_class"].items()} == {"Red": 1, "green": 0}
    assert {(row["image_id"], row["category_id"]) for row in read(tmp_path / "found.json")} == {("first", 7)}
    printed = capsys.readouterr().out
    assert warnings_naming(printed, "green", "data.classes", but=["lime"])
    assert warnings_naming(printed, "lime", "blue", but=["green", "data.classes"])
    assert detr.evaluate(Predictor(BlockFinder()), data, overrides={"data.classes": ["Red"]})["AP"] == 1


def test_results_use_the_ids_of_the_splits_own_file(tmp_path):
    write_blocks(tmp_path / "data", {"red": 1, "lime": 2, "blue": 3}, "train")
    data = write_blocks(tmp_path / "data", {"red": 2, "lime": 1})
    assert detr.evaluate(Predictor(BlockFinder()), data, save_results=tmp_path / "found.json")["AP"] == 1
    assert [row["category_id"] for row in read(tmp_path / "found.json")[:2]] == [2, 1]
    assert detr.evaluate(data=data, results=tmp_path / "found.json")["AP"] == 1


def test_a_split_without_labels_gives_detections_only(weights, tmp_path, capsys):
    data = write_blocks(tmp_path / "data", {"circle": 5}, "test", labelled=False)
    command = ("eval", weights, "--data", data, "--split", "test")
    assert run(*command) == 2
    assert "--save-results" in capsys.readouterr().err
    assert run(*command, "--save-results", tmp_path / "found.json", "--json", tmp_path / "m.json") == 0
    assert {row["category_id"] for row in read(tmp_path / "found.json")} == {5}
    assert read(tmp_path / "m.json")["AP"] is None


def test_more_boxes_than_cocos_cap_all_count_unless_a_cap_is_given(tmp_path, capsys):
    split = make_split([(0, 0, 20 * (n % 15), 20 * (n // 15), 10, 10) for n in range(150)])
    truth, _ = as_coco(split, random_case(0, images=1)[1])
    results = write(tmp_path / "found.json", [box | {"score": 1} for box in truth["annotations"]])
    data = write(tmp_path / "labels.json", truth)
    assert run("eval", "--results", results, "--data", data, "--output", tmp_path / "out") == 0
    figures, printed = read(tmp_path / "out" / "metrics.json"), capsys.readouterr().out
    assert (figures["AP"], figures["AR100"], figures["max_detections"]) == (1, 1, 1000)
    assert "AR1000" in printed and "Warning" not in printed
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "AR1000" in page and figures["rough"] in page
    capped = detr.evaluate(data=data, results=results, max_detections=100)
    assert (capped["AR100"], capped["AP_uncapped"]) == (pytest.approx(100 / 150), 1)


@pytest.mark.parametrize(("tile", "asked"), [(None, 600), (256, 384)])
def test_the_model_is_asked_for_enough_detections(tmp_path, tile, asked):
    class Recording(BlockFinder):
        def run(self, images, limit):
            limits.add(limit)
            return super().run(images, limit)

    Image.new("RGB", (640, 480)).save(tmp_path / "a.png")
    rows = [(0, n % 2, 16 * (n % 20), 16 * (n // 20), 10, 10) for n in range(400)]
    split, limits = make_split(rows, names=("red", "lime"), files=[tmp_path / "a.png"]), set()
    predictor = Predictor(Recording())
    detect_split(predictor, split, predictor.settings_with(nms=None, tile=tile))
    assert limits == {asked}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], naming("model", "results")),
        (["MODEL", "--results", "found.json"], naming("model", "results")),
        (["MODEL"], naming("circle", "red", "lime")),
        (["absent.safetensors"], "absent.safetensors"),
        (["--results", "absent.json"], "absent.json"),
        (["MODEL", "--split", "nope"], naming("nope", "val")),
        (["MODEL", "--max-detections", "0"], naming("max-detections", 0, 1)),
        (["MODEL", "--set", "data.image_size=99"], naming("data.root", "data.classes")),
        (["MODEL", "--set", "data.classes=[rde]"], naming("rde", "red", but=["lime"])),
        (["--results", "found.json", "--json", "found.json"], naming("found.json")),
        (["MODEL", "--save-results", "data/annotations/instances_val.json"], naming("instances_val.json")),
        (["MODEL", "--json", "m.json", "--save-results", "m.json"], naming("m.json")),
    ],
)
def test_a_mistake_is_named(weights, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_blocks(tmp_path / "data", {"red": 1, "lime": 2})
    write(tmp_path / "found.json", [])
    assert run("eval", "--data", "data", *(weights if word == "MODEL" else word for word in arguments)) == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize("exported", [False, True])
def test_a_launched_evaluation_that_runs_on_the_cpu_leaves_the_gpus_alone(
    weights, shapes, monkeypatch, exported
):
    fixture = Path(__file__).parents[1] / "fixtures" / "format_1"
    model, data = (fixture / "exports" / "stretch.onnx", fixture / "data") if exported else (weights, shapes)
    alone = detr.evaluate(model, data)
    # One share runs in this process, on a machine that seems to have one GPU for two.
    monkeypatch.setattr("detr.api.split_detection.launch", lambda _, share: share())
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    shared = detr.evaluate(model, data, processes=2, device=None if exported else "cpu")
    assert shared["AP"] == pytest.approx(alone["AP"])


def test_processes_cannot_share_one_named_gpu(weights, shapes):
    with pytest.raises(detr.InputError, match=naming("cuda:1", "CUDA_VISIBLE_DEVICES")):
        detr.evaluate(weights, shapes, processes=2, device="cuda:1")


@pytest.mark.parametrize("processes", ["1", "2"])
def test_two_models_are_compared(tmp_path, weights, shapes, processes):
    other = tmp_path / "other.safetensors"
    save_weights(tiny_model(seed=1), other)
    figures = tmp_path / "figures.json"
    command = ["eval", weights, "--data", shapes, other, "--json", figures, "--processes", processes]
    assert main(list(map(str, command))) == 0
    comparison = json.loads(figures.read_bytes())
    alone = {path.name: detr.evaluate(path, shapes)["AP"] for path in (weights, other)}
    assert {name: each["AP"] for name, each in comparison["models"].items()} == pytest.approx(alone)
    assert comparison["differences"][0]["AP"] < 0
