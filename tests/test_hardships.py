"""Closed pipes, full disks, long names, and files that another program holds."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import detr
from detr.cli import main
from tests.training.runs import ENVIRONMENT, checkpoints, config_file, train

FIXTURE = Path(__file__).parent / "fixtures" / "format_1"
EXPORT, PHOTO = FIXTURE / "exports" / "stretch.onnx", FIXTURE / "exports" / "picture.png"


def test_training_and_eval_finish_when_no_one_reads_their_output(few_shapes, tmp_path):
    run, figures = tmp_path / "run", tmp_path / "figures.json"
    commands = [["train", config_file(few_shapes, run)], ["eval", str(run), "--json", str(figures)]]
    for words in commands:
        pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": ENVIRONMENT}
        with subprocess.Popen([sys.executable, "-m", "detr", *words], **pipe) as process:
            process.stdout.close()
        assert process.returncode == 0
    assert "Stopped at step 8" in (run / "train.log").read_text(encoding="utf-8")
    assert json.loads(figures.read_text(encoding="utf-8"))["images"] == 5


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_disk_that_fills_leaves_no_half_picture(tmp_path, capsys):
    import resource

    Image.effect_noise((128, 128), 64).save(photo := tmp_path / "photo.jpg")
    assert main(["predict", str(EXPORT), str(photo), "--output", str(tmp_path / "whole")]) == 0
    size, limits = (
        (tmp_path / "whole" / "photo.jpg").stat().st_size,
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    capsys.readouterr()
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))  # a short write, as on a full disk
    try:
        status = main(["predict", str(EXPORT), str(photo), "--output", str(tmp_path / "full")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    printed = capsys.readouterr()
    assert status == 1 and "Make room" in printed.err and "Wrote" not in printed.out
    assert not list((tmp_path / "full").iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows limits the whole path")
def test_images_with_the_longest_names_are_all_drawn(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    names = ["a" * 246 + ".png", "a" * 251 + ".jpg", "a" * 251 + ".bmp", "猫" * 83 + ".png", "z.png"]
    for name in names:
        Image.open(PHOTO).save(photos / name)
    assert main(["predict", str(EXPORT), str(photos), "--output", str(tmp_path / "out")]) == 0
    drawn = {file.name for file in (tmp_path / "out").iterdir()}
    assert drawn == {*names, "a" * 249 + "-2.jpg"} - {names[2]}


def hold(monkeypatch, name, tries):
    """As Windows refuses to replace or delete a file that another program has open."""
    refused = []

    def refusing(function):
        def call(*paths, **options):
            if Path(paths[-1]).name == name and len(refused) < tries:
                refused.append(name)
                raise PermissionError(13, "The process cannot access the file")
            return function(*paths, **options)

        return call

    monkeypatch.setattr("detr.io.files.PAUSES", (0, 0, 0))
    for function in ("replace", "unlink"):
        monkeypatch.setattr(os, function, refusing(getattr(os, function)))
    return refused


@pytest.mark.parametrize("name", ["curves.png", "best.safetensors", "step-00000004.safetensors"])
def test_a_file_that_is_held_for_a_moment_is_written_afterwards(
    few_shapes, tmp_path, monkeypatch, capsys, name
):
    refused = hold(monkeypatch, name, tries=3)
    assert train(few_shapes, tmp_path).steps == 8
    assert len(refused) == 3 and list(tmp_path.rglob(name)) and "Warning" not in capsys.readouterr().out


def test_a_plot_that_cannot_be_written_does_not_stop_training(few_shapes, tmp_path, monkeypatch, capsys):
    hold(monkeypatch, "curves.png", tries=1000)
    assert train(few_shapes, tmp_path).steps == 8
    assert "Warning: " in capsys.readouterr().out


def test_an_old_checkpoint_that_is_held_is_pruned_later(few_shapes, tmp_path, monkeypatch):
    settings = {"train.checkpoint_every": 1, "train.keep_checkpoints": 1}
    train(few_shapes, tmp_path, settings | {"train.max_steps": 1})
    refused = hold(monkeypatch, "step-00000001.safetensors", tries=2)
    train(few_shapes, tmp_path, settings | {"train.resume": True})
    assert len(refused) == 2 and [file.stem for file in checkpoints(tmp_path)] == ["step-00000008"]


def test_one_drawing_that_cannot_be_written_does_not_stop_the_others(tmp_path, monkeypatch, capsys):
    photos = [shutil.copy(PHOTO, tmp_path / name) for name in ("a.png", "b.png")]
    hold(monkeypatch, "a.png", tries=1000)
    assert main(["predict", str(EXPORT), *map(str, photos), "--output", str(tmp_path / "out")]) == 1
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["b.png"]
    assert "a.png" in capsys.readouterr().err


def test_weights_that_stay_held_end_the_run_with_the_reason(few_shapes, tmp_path, monkeypatch):
    hold(monkeypatch, "best.safetensors", tries=1000)
    with pytest.raises(detr.RunError, match=r"\.safetensors.*program"):
        train(few_shapes, tmp_path)
    assert checkpoints(tmp_path)[-1].stem == "step-00000004"
