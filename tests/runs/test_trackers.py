"""MLflow and wandb, offline. Neither is installed with the tests; each case runs where its package is."""

import json

import pytest

from tests.training.runs import train

LOGGING = {"train.log_every": 1, "train.max_steps": 2}
RESUMING = LOGGING | {"train.resume": True, "train.max_steps": 4}


def tracker_runs(folder):
    return json.loads((folder / "run.json").read_text(encoding="utf-8"))["tracker_runs"]


def test_a_resumed_run_is_one_run_in_mlflow_with_its_config(few_shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{(tmp_path / 'mlflow.db').as_posix()}")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    folder, tracked = tmp_path / "mine", {"train.trackers": ["mlflow"]}
    for settings in (LOGGING, RESUMING):
        train(few_shapes, folder, settings | tracked)
    (run,) = mlflow.search_runs(experiment_names=["relation-detr"], output_format="list")
    assert run.info.run_name == "mine" and run.data.params["model.queries"] == "12"
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "train/loss")
    assert [each.step for each in history] == [1, 2, 3, 4]

    mlflow.delete_run(run.info.run_id)
    assert train(few_shapes, folder, RESUMING | tracked | {"train.max_steps": 5}).steps == 5
    assert "Warning: MLflow" in capsys.readouterr().out
    assert tracker_runs(folder)["mlflow"] != run.info.run_id


def test_a_resumed_run_keeps_its_id_in_wandb(few_shapes, tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "DIR": str(tmp_path)}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    pytest.importorskip("wandb")
    for settings in (LOGGING, RESUMING):
        train(few_shapes, tmp_path / "mine", settings | {"train.trackers": ["wandb"]})
    files = list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{tracker_runs(tmp_path / 'mine')['wandb']}.wandb"}
    assert all(b"model.queries" in file.read_bytes() for file in files)
