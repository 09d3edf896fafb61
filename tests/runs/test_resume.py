import re
import shutil
import signal
from dataclasses import replace

import pytest
from safetensors.torch import load_file

import detr
from detr.data.synthetic import write_shapes
from detr.training.loop import validation
from detr.training.stepping.step import Stepper
from detr.weights.sources import load_model
from tests.training.runs import assert_same_end, checkpoints, entries, train

SETTINGS = {"data.preset": "detr", "train.ema": 0.99, "train.log_every": 3, "model.backbone.drop_path": 0.2}
RESUME = {"train.resume": True}


@pytest.fixture(scope="module")
def unbroken(few_shapes, tmp_path_factory):
    return train(
        few_shapes,
        tmp_path_factory.mktemp("unbroken"),
        SETTINGS | {"train.keep_checkpoints": 9, "train.checkpoint_every": 1},
    ).folder


def script_the_scores(monkeypatch, scores):
    remaining, score = iter(scores), validation.score

    def scripted(*arguments):
        metrics, ap = score(*arguments), next(remaining)
        return replace(metrics, figures=metrics.figures | {"AP": ap}, curves={"circle": [ap]})

    monkeypatch.setattr(validation, "score", scripted)


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 2), (signal.SIGTERM, 4)])
def test_a_signal_saves_and_the_resumed_run_is_the_unbroken_one(
    few_shapes, unbroken, tmp_path, monkeypatch, number, step
):
    original = Stepper.__call__

    def signalled(self, batches, totals, done):
        if done == step - 2:
            signal.raise_signal(number)
        return original(self, batches, totals, done)

    with (
        monkeypatch.context() as patch,
        pytest.raises(detr.RunError, match=rf"step {step}\b.*\n  detr resume"),
    ):
        patch.setattr(Stepper, "__call__", signalled)
        train(few_shapes, tmp_path, SETTINGS)
    train(few_shapes, tmp_path, SETTINGS | RESUME)
    assert_same_end(tmp_path, unbroken)
    assert entries(tmp_path) == entries(unbroken)
    assert (tmp_path / "best.safetensors").read_bytes() == (unbroken / "best.safetensors").read_bytes()


def test_an_older_checkpoint_goes_on_in_a_new_folder_with_moved_data(few_shapes, unbroken, tmp_path):
    older = {"train.resume": str(checkpoints(unbroken)[4])}
    with pytest.raises(detr.InputError, match="detr resume"):
        train(few_shapes, unbroken, SETTINGS | older)
    result = train(shutil.copytree(few_shapes, tmp_path / "moved"), tmp_path / "run", SETTINGS | older)
    assert_same_end(result.folder, unbroken)
    assert entries(result.folder, "loss") == entries(unbroken, "loss") and result.best.is_file()


def test_the_best_weights_outlast_a_resume_and_worse_epochs_until_patience_ends(
    few_shapes, tmp_path, monkeypatch
):
    script_the_scores(monkeypatch, [0.5, 0.4, 0.3])
    settings = {"train.epochs": 9, "train.patience": 2, "train.batch_size": 8}
    best = train(few_shapes, tmp_path, settings | {"train.max_steps": 1}).best.read_bytes()
    result = train(few_shapes, tmp_path, settings | RESUME)
    assert (result.steps, result.metrics["AP"]) == (3, 0.5)
    assert result.best.read_bytes() == best != result.last.read_bytes()


def test_a_finished_run_resumes_to_itself_or_to_more_epochs(few_shapes, unbroken, tmp_path, capsys):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    assert detr.train(folder / "config.yaml", RESUME | {"train.output_dir": folder}).steps == 8
    assert entries(folder) == entries(unbroken) and " exact" not in capsys.readouterr().out
    assert train(few_shapes, folder, SETTINGS | RESUME | {"train.epochs": 3}).steps == 12
    assert re.search(r"Warning: .*train\.epochs=3 .* 2", capsys.readouterr().out)


def test_another_model_or_dataset_is_refused(few_shapes, unbroken, tmp_path):
    with pytest.raises(detr.InputError, match=r"model\.heads=2 .* 4.*train\.init_from"):
        train(few_shapes, unbroken, SETTINGS | RESUME | {"model.heads": 2})
    write_shapes(tmp_path, train=8, val=5, size=(64, 64), boxes=(2, 2), seed=1)
    with pytest.raises(detr.InputError, match=r"step-\d+\.safetensors.*train\.init_from"):
        train(tmp_path, unbroken, SETTINGS | RESUME)


def test_what_is_no_checkpoint_is_refused(few_shapes, unbroken, tmp_path):
    for path, message in [
        (unbroken / "chekpoints", "Correct the path"),
        (unbroken / "last.safetensors", "weights alone"),
    ]:
        with pytest.raises(detr.InputError, match=message):
            train(few_shapes, tmp_path, {"train.resume": str(path)})


def test_a_full_disk_leaves_the_last_checkpoint_whole(few_shapes, unbroken, tmp_path, monkeypatch):
    from detr.weights import file as weights

    save_file = weights.save_file

    def filling(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if "step-00000003" in path.name:
            path.write_bytes(path.read_bytes()[:1000])
            raise OSError(28, "No space left on device")

    settings = SETTINGS | {"train.checkpoint_every": 1, "train.keep_checkpoints": 1}
    with monkeypatch.context() as patch, pytest.raises(detr.RunError, match=r"\.safetensors.*disk"):
        patch.setattr(weights, "save_file", filling)
        train(few_shapes, tmp_path, settings)
    assert [file.name for file in (tmp_path / "checkpoints").iterdir()] == ["step-00000002.safetensors"]
    train(few_shapes, tmp_path, settings | RESUME)
    assert_same_end(tmp_path, unbroken)


def test_a_checkpoint_is_also_a_model(unbroken):
    checkpoint = checkpoints(unbroken)[0]
    assert load_model(checkpoint).module.decoder.norm.bias.equal(load_file(checkpoint)["decoder.norm.bias"])
