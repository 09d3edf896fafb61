"""`detr train auto` from end to end, on two tiny networks."""

import time
from types import SimpleNamespace

import pytest
import torch

import detr
from detr.config import DataConfig, read_config
from detr.data.datasets import limited, open_dataset
from detr.data.synthetic import write_shapes
from detr.inference.predictor import Predictor
from detr.weights.sources import load_model
from tests.training.runs import assert_same_end, entries, train, train_auto


@pytest.fixture(scope="module")
def run(few_shapes, stand_in_weights, tmp_path_factory):
    return train_auto(few_shapes, tmp_path_factory.mktemp("auto"), stand_in_weights).folder


def test_the_choices_are_explained_and_recorded_as_plain_values(run):
    config, log = read_config(run / "config.yaml"), (run / "train.log").read_text(encoding="utf-8")
    assert (config.train.auto, config.train.minutes) == (False, None)
    assert f"model.queries={config.model.queries}" in log and " 2 boxes" in log
    assert f"train.epochs={config.train.epochs}" in log and "GFLOP/s" in log
    assert config.data.image_size == 64 and "data.image_size=" not in log


def test_its_config_repeats_it_exactly_whatever_is_cached(run, tmp_path):
    # There is room for the features of about three images.
    detr.train(run / "config.yaml", {"train.output_dir": tmp_path, "data.cache_gb": 13e-6})
    assert_same_end(run, tmp_path)


def test_a_regularized_run_with_its_vit_learns_through_the_cache_and_resumes_exactly(run, tmp_path):
    keys = {
        "data.distortion": 1,
        "model.backbone.context_dropout": 0.4,
        "train.output_dir": tmp_path / "whole",
    }
    whole = detr.train(run / "config.yaml", keys)
    detr.train(run / "config.yaml", keys | {"train.output_dir": tmp_path / "broken", "train.max_steps": 3})
    detr.train(tmp_path / "broken", {"train.max_steps": None})
    assert_same_end(whole.folder, tmp_path / "broken")
    assert load_model(whole.last).module.backbone.context.channels > 0
    assert entries(whole.folder, "loss")[0]["loss"] != entries(run, "loss")[0]["loss"]


def test_repeating_the_command_resumes_it_exactly(few_shapes, stand_in_weights, tmp_path):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    assert train_auto(few_shapes, broken, stand_in_weights | {"train.max_steps": 3}).steps == 3
    train_auto(few_shapes, broken, stand_in_weights | {"train.resume": True})
    detr.train(broken / "config.yaml", {"train.output_dir": whole, "train.resume": False})
    assert_same_end(broken, whole)


def test_a_resume_refuses_another_time(few_shapes, stand_in_weights, run):
    with pytest.raises(detr.InputError, match=r"train\.epochs"):
        train_auto(few_shapes, run, stand_in_weights | {"train.resume": True, "train.minutes": 5})


def test_a_resume_takes_epochs_that_equal_the_configs_own(few_shapes, stand_in_weights, tmp_path):
    epochs = read_config("auto").train.epochs
    first = train_auto(few_shapes, tmp_path, stand_in_weights)
    longer = {"train.resume": True, "train.epochs": epochs}
    assert train_auto(few_shapes, tmp_path, stand_in_weights | longer).steps == epochs > first.steps


def test_the_choices_go_by_the_images_that_the_user_keeps(stand_in_weights, tmp_path):
    write_shapes(tmp_path / "data", train=8, val=2, size=(64, 64), boxes=(1, 12))
    result = train_auto(tmp_path / "data", tmp_path / "run", stand_in_weights | {"data.train_limit": 1})
    split = open_dataset(DataConfig(root=str(tmp_path / "data"))).split("train")
    kept = int(limited(split, 1).box_counts().max())
    assert kept < split.box_counts().max()
    assert f"An image has up to {kept} box" in (result.folder / "train.log").read_text(encoding="utf-8")


@pytest.mark.parametrize("resize", ["stretch", "fit"])
def test_a_fixed_size_need_not_be_a_multiple_of_the_strides(resize, few_shapes, stand_in_weights, tmp_path):
    size = {"data.resize": resize, "data.image_size": 75, "model.backbone.context_patch": 20}
    model = detr.load(train_auto(few_shapes, tmp_path, stand_in_weights | size).last)
    assert model.settings.preprocessing.size == (75, 75)
    assert len(model.predict(next(few_shapes.glob("val/*")), threshold=0))


def test_a_batch_that_cannot_fit_is_refused_before_it_is_timed(few_shapes, stand_in_weights, tmp_path):
    with pytest.raises(detr.InputError, match=r"memory.*train\.batch_size"):
        train_auto(few_shapes, tmp_path, stand_in_weights | {"train.batch_size": 10**7})


def test_compiling_the_kernels_is_not_taken_for_the_time_of_every_image(
    few_shapes, stand_in_weights, tmp_path, monkeypatch
):
    clock, look = SimpleNamespace(compiling=0), Predictor.look

    def slow_at_first(*arguments, **options):
        clock.compiling = 1000
        return look(*arguments, **options)

    clock.perf_counter = lambda: clock.compiling + time.perf_counter()
    monkeypatch.setattr("detr.training.planning.auto.timings.time", clock)
    monkeypatch.setattr(Predictor, "look", slow_at_first)
    result = train_auto(few_shapes, tmp_path, stand_in_weights | {"train.minutes": 2, "train.max_steps": 1})
    assert clock.compiling and read_config(result.folder / "config.yaml").data.val_limit is None


def test_the_cache_respects_a_containers_limit(few_shapes, stand_in_weights, tmp_path, monkeypatch):
    for name, limit in (("none", "max"), ("some", "2000000000")):
        (tmp_path / name).write_text(f"{limit}\n", encoding="ascii")
    files = [tmp_path / name for name in ("none", "some", "absent")]
    monkeypatch.setattr("detr.runtime.memory._CONTAINER_LIMITS", files)
    result = train_auto(few_shapes, tmp_path / "run", stand_in_weights)
    assert read_config(result.folder / "config.yaml").data.cache_gb == 0.5


def test_its_model_is_fine_tuned_with_its_own_architecture(few_shapes, run, tmp_path):
    tuned = train_auto(few_shapes, tmp_path, {"train.init_from": run, "train.lr": 1e-9, "train.muon_lr": 0})
    before, after = load_model(run), load_model(tuned.last)
    assert after.config == before.config
    torch.testing.assert_close(dict(after.module.named_parameters()), dict(before.module.named_parameters()))


def test_any_config_can_be_fitted_to_a_time(few_shapes, tmp_path, capsys):
    config = read_config("demo")
    config.data.root, config.data.workers, config.data.image_size = str(few_shapes), 0, 64
    result = detr.train(config, {"train.minutes": 0.01, "train.output_dir": tmp_path, "train.trackers": []})
    assert result.steps == 10 and "Warning: train.minutes=" in "".join(capsys.readouterr())


def test_a_fraction_of_an_epoch_is_a_whole_schedule(few_shapes, tmp_path):
    train(few_shapes, tmp_path, {"train.epochs": 1.5, "train.schedule": "linear", "train.decay_at": [0]})
    assert [entry["step"] for entry in entries(tmp_path, "AP")] == [4, 6]
    assert entries(tmp_path, "lr")[-1]["lr"] == pytest.approx(1e-3 * (0.01 + 0.99 / 6))


def test_its_model_learns_to_find_shapes_that_it_has_not_seen(tmp_path):
    data = write_shapes(tmp_path / "data", train=160, val=30, size=(64, 64), boxes=(1, 2))
    keys = {"model.backbone.context": None, "model.backbone.last_stride": 16, "model.backbone.maps": 2}
    keys |= {"train.batch_size": 8, "train.epochs": 10, "train.eval_every": 10, "train.lr": 2e-3}
    result = train(data, tmp_path / "run", keys | {"train.backbone_lr_factor": 1}, name="auto")
    assert result.metrics["AP"] > 0.5
    assert detr.evaluate(result.best, data).metrics.figures == pytest.approx(result.metrics, abs=1e-3)


def test_no_time_left_is_estimated_from_the_steps_that_cache_features(
    few_shapes, stand_in_weights, tmp_path, monkeypatch
):
    monkeypatch.setattr("detr.io.events._SECONDS_BETWEEN_LINES", 0)
    train_auto(few_shapes, tmp_path, stand_in_weights)
    lines = [
        line for line in (tmp_path / "train.log").read_text("utf-8").splitlines() if " Training " in line
    ]
    assert "caching features" in lines[0] and "caching features" not in lines[-1]
    assert all(("caching features" in line) != (" left" in line) for line in lines)
