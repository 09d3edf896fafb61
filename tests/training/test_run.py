import json
import re
import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import detr
from detr.config import load_config
from detr.losses import Criterion
from detr.weights.sources import load_model
from tests.training.runs import checkpoints, config_for, entries, train


def test_a_run_leaves_its_folder_whole_and_names_the_next_command(few_shapes, tmp_path, capsys):
    settings = {"train.trackers": ["tensorboard"], "train.log_every": 4, "train.checkpoint_every": 3}
    result = train(few_shapes, tmp_path / "a run", settings)
    folder = result.folder
    assert result.steps == 8
    assert [entry["step"] for entry in entries(folder, "loss")] == [1, 4, 8]
    assert [entry["epoch"] for entry in entries(folder, "AP")] == [1, 2]
    assert [file.stem for file in checkpoints(folder)] == ["step-00000006", "step-00000008"]
    assert load_config(folder / "config.yaml") == config_for(
        few_shapes, folder, settings | {"data.contrast": "stretch"}
    )
    assert "Epoch 2, step 8: AP" in (folder / "train.log").read_text(encoding="utf-8")
    with Image.open(folder / "curves.png") as curves:
        assert curves.width > 500
    board = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("train/loss")] == pytest.approx(
        [e["loss"] for e in entries(folder, "loss")]
    )
    assert [event.step for event in board.Images("predictions/0")] == [4, 8]
    assert "detr eval" in capsys.readouterr().out

    assert load_model(folder).classes.names == ("circle", "square", "triangle")
    assert detr.evaluate(result.best, few_shapes).metrics.figures == pytest.approx(result.metrics, abs=1e-6)

    with pytest.raises(detr.InputError, match=r"train\.output_dir.*\n  detr resume"):
        train(few_shapes, folder)


def test_without_an_output_folder_each_run_gets_its_own(few_shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (train(few_shapes, None, {"train.max_steps": 1}) for _ in range(2))
    resumed = train(few_shapes, None, {"train.max_steps": 2, "train.resume": True})
    assert [result.folder.name for result in (first, second, resumed)] == ["run", "run-2", "run-2"]


def test_max_steps_leaves_the_schedule_alone(few_shapes, tmp_path):
    settings = {"train.epochs": 10, "train.log_every": 1}
    result = train(few_shapes, tmp_path, settings | {"train.max_steps": 3})
    assert [entry["lr"] for entry in entries(tmp_path, "lr")] == pytest.approx([1e-6, 0.25075e-3, 0.5005e-3])
    assert result.steps == 3 and [entry["step"] for entry in entries(tmp_path, "AP")] == [3]


def test_the_schedule_can_follow_the_size_of_the_dataset(few_shapes, tmp_path):
    result = train(
        few_shapes,
        tmp_path,
        {"train.epochs": None, "train.samples": 56, "train.eval_every": None, "train.batch_size": 8},
    )
    assert result.steps == 7 and [entry["epoch"] for entry in entries(tmp_path, "AP")] == [2, 4, 6, 7]


@pytest.mark.parametrize(("resize", "seen"), [("stretch", (64, 96)), ("fit", (64, 64))])
def test_a_model_is_trained_saved_and_exported_at_one_size(few_shapes, tmp_path, resize, seen):
    keys = {"data.resize": resize, "data.max_size": 96, "data.preset": "detr", "train.max_steps": 2}
    result = train(few_shapes, tmp_path / "run", keys)
    models = [detr.load(path) for path in (result.best, detr.export(result.best, tmp_path / "model.onnx"))]
    for preprocessing in (model.settings.preprocessing for model in models):
        assert (preprocessing.resized(64, 64), preprocessing.padded(*seen)) == (seen, (64, 96))
    ours, exported = (model.predict(next(few_shapes.rglob("*.jpg")), threshold=0) for model in models)
    assert exported.scores == pytest.approx(ours.scores, abs=1e-4)


def test_a_time_budget_ends_the_run_with_weights(few_shapes, tmp_path):
    result = train(few_shapes, tmp_path, {"train.epochs": 10_000, "train.max_minutes": 1e-9})
    assert result.steps == 1 and result.best.is_file()


def test_frozen_parts_stay_as_they_were(few_shapes, tmp_path):
    settings = {
        "train.freeze": ["backbone", "decoder.layers.0"],
        "train.checkpoint_every": 1,
        "train.max_steps": 2,
    }
    train(few_shapes, tmp_path, settings)
    before, after = map(load_file, checkpoints(tmp_path))
    changed = [
        name for name in before if not name.startswith("training/") and not before[name].equal(after[name])
    ]
    assert not any(name.startswith(("backbone", "decoder.layers.0")) for name in changed)
    assert any(name.startswith("decoder.layers.1") for name in changed)
    with pytest.raises(detr.InputError, match=r"train\.freeze.* backbone\?"):
        train(few_shapes, tmp_path / "other", {"train.freeze": ["backbon"]})


def test_the_saved_weights_are_the_moving_average(few_shapes, tmp_path):
    result = train(
        few_shapes, tmp_path, {"train.ema": 0.15, "train.checkpoint_every": 1, "train.max_steps": 2}
    )
    first, second = map(load_file, checkpoints(tmp_path))
    for name in ("decoder.norm.bias", "backbone.body.bn1.running_mean"):
        expected = 0.15 * first[f"training/average/{name}"] + 0.85 * second[name]
        torch.testing.assert_close(load_file(result.last)[name], expected, atol=1e-8, rtol=1e-5)
        assert not expected.equal(second[name])


@pytest.mark.parametrize(("asked", "used"), [("bf16", "bf16"), ("fp16", "fp32")])
def test_a_precision_is_used_or_reported(few_shapes, tmp_path, capsys, monkeypatch, asked, used):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    for precision in (asked, "fp32"):
        train(few_shapes, tmp_path / precision, {"train.precision": precision, "train.max_steps": 1})
    assert bool(re.search(f"Warning: .*{asked}", capsys.readouterr().out)) == (asked != used)
    mixed, single = (entries(tmp_path / precision, "loss")[0]["loss"] for precision in (asked, "fp32"))
    assert mixed == pytest.approx(single, rel=0.1) and (mixed == single) == (used == "fp32")


def test_steps_that_stay_not_finite_end_the_run_and_name_the_images(few_shapes, tmp_path, monkeypatch):
    original = Criterion.__call__

    def infinite(*arguments):
        losses = original(*arguments)
        losses["decoder"]["l1"] = losses["decoder"]["l1"] + torch.inf
        return losses

    monkeypatch.setattr(Criterion, "__call__", infinite)
    with pytest.raises(detr.RunError, match=r" 20 steps.*step 20 .*\.jpg.*train\.lr"):
        train(few_shapes, tmp_path, {"train.epochs": 100, "train.eval_every": 100})


def test_more_boxes_than_queries_brings_a_warning(few_shapes, tmp_path, capsys):
    train(few_shapes, tmp_path, {"model.queries": 1, "train.max_steps": 1})
    assert "model.queries=1," in capsys.readouterr().out
    assert detr.config.read_config(tmp_path / "config.yaml").model.queries == 1


def test_a_validation_split_without_boxes_still_gives_weights(few_shapes, tmp_path):
    data = shutil.copytree(few_shapes, tmp_path / "data")
    (file,) = [file for file in data.rglob("*.json") if "val" in str(file.relative_to(data))]
    file.write_text(
        json.dumps(json.loads(file.read_text(encoding="utf-8")) | {"annotations": []}), encoding="utf-8"
    )
    result = train(data, tmp_path / "run")
    assert result.metrics["AP"] is None and result.best.read_bytes() == result.last.read_bytes()


@pytest.mark.parametrize(
    ("tracker", "message"), [("tensorbord", "Did you mean tensorboard"), ("swanlab", "pip install")]
)
def test_a_tracker_that_is_not_there_is_an_error(few_shapes, tmp_path, tracker, message):
    with pytest.raises(detr.InputError, match=message):
        train(few_shapes, tmp_path, {"train.trackers": [tracker]})


@pytest.mark.slow
def test_host_memory_stays_flat_over_many_epochs(few_shapes, tmp_path, monkeypatch):
    import psutil

    from detr.training.loop.validation import Validator

    sizes, validate = [], Validator.__call__

    def measured(*arguments):
        position = validate(*arguments)
        sizes.append(psutil.Process().memory_info().rss)
        return position

    monkeypatch.setattr(Validator, "__call__", measured)
    train(
        few_shapes, tmp_path, {"train.epochs": 80, "train.batch_size": 8, "train.trackers": ["tensorboard"]}
    )
    assert max(sizes[60:]) - max(sizes[:40]) < 20e6
