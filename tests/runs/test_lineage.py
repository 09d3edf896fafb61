"""A model is not validated or scored on what it, or a model before it, has trained on."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file

import detr
from detr.cli import main
from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.data.splitting.identifying import identities_of
from detr.weights.sources import load_model
from tests.data.splitting.test_splitting import dataset, panning, photos
from tests.training.runs import config_for, train

OLDER_RUN = (
    Path(__file__).parents[1] / "fixtures" / "split_by_name.zip"
)  # of release 0.2.0; never written anew
SHORT = {"train.max_steps": 1}


def scored(model, data=None, **options):
    """The stems of the images."""
    return {Path(file).stem for file in detr.evaluate(model, data, **options).split.files}


def validated(model, root, name="train"):
    split = open_dataset(DataConfig(root=str(root))).splits[name]
    own = load_model(model).lineage.validated_on(identities_of(split))
    return {Path(file).stem for file, is_own in zip(split.files, own, strict=True) if is_own}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """Weights away from their run, and the images that they trained on."""
    folder = tmp_path_factory.mktemp("parent")
    run = train(dataset(folder / "data", photos(range(20))), folder / "run", SHORT | {"data.hold_out": 0.1})
    return shutil.copy(run.best, folder / "copy.safetensors"), set(map(str, range(20))) - scored(run.folder)


def test_children_and_grandchildren_hold_out_only_unseen_images(parent, tmp_path):
    weights, trained = parent
    assert len(trained) == 18
    for size in (30, 44):
        root = dataset(tmp_path / f"data{size}", photos(range(size), "{}.jpg"))  # and so compressed anew
        run = train(root, tmp_path / f"run{size}", SHORT | {"train.init_from": weights})
        held = validated(run.best, root)
        assert len(held) >= 8 and not held & trained
        assert scored(run.folder) == scored(shutil.copy(run.best, tmp_path), root) == held
        weights, trained = run.best, set(map(str, range(size))) - held


def test_a_child_holds_out_no_other_frames_of_its_parents_clips(tmp_path):
    clips = [panning(clip, 10, step=1) for clip in range(12)]
    frames = {f"{clip}_{n}": own[n] for clip, own in enumerate(clips) for n in range(10)}
    first = dataset(tmp_path / "first", {f"{name}.png": frames[name] for name in list(frames)[::2]})
    parent = train(first, tmp_path / "parent", SHORT).best
    second = dataset(tmp_path / "second", {f"{name}.jpg": frames[name] for name in list(frames)[1::2]})
    child = train(second, tmp_path / "child", SHORT | {"train.init_from": parent}).best
    held, before = (
        {stem.partition("_")[0] for stem in validated(*each)} for each in ((child, second), (parent, first))
    )
    assert held and held <= before


def test_a_joined_run_resumes_in_its_folder_even_with_a_file_saved_again(tmp_path, capsys):
    roots = [dataset(tmp_path / str(start), photos(range(start, start + 6))) for start in (0, 6)]
    held = scored(train(roots, tmp_path / "run", SHORT).folder)
    name = min(set(map(str, range(6))) - held)
    photos([int(name)])[f"{name}.png"].save(roots[0] / "train" / f"{name}.png", compress_level=0)
    for steps, is_exact in ((2, False), (3, True)):
        capsys.readouterr()
        assert detr.train(tmp_path / "run", {"train.max_steps": steps}).steps == steps
        assert (" exact" not in capsys.readouterr().out) == is_exact
    assert scored(tmp_path / "run" / "last.safetensors") == held


class Jittered:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        pixels = np.full((64, 64, 3), random.randrange(256), np.uint8)
        return pixels, {"boxes": [[index, 2, 30, 40]], "labels": ["a"]}


def test_a_dataset_from_python_that_jitters_its_colours_resumes(tmp_path):
    detr.train(config_for("none", tmp_path, SHORT), train_data=Jittered())
    assert detr.train(tmp_path, {"train.max_steps": 2}, train_data=Jittered()).steps == 2


def test_a_given_split_loses_the_images_that_the_parent_trained_on(parent, tmp_path):
    weights, trained = parent
    dataset(tmp_path, photos(range(100, 104)))
    dataset(tmp_path, photos(range(10, 26)), split="val")
    unseen = set(map(str, range(10, 26))) - trained
    run = train(tmp_path, tmp_path / "run", SHORT | {"train.init_from": weights})
    assert scored(run.folder) == scored(weights, tmp_path) == unseen
    assert len(validated(run.best, tmp_path, "val")) == len(unseen) < 16


def test_a_comparison_is_on_images_that_neither_model_has_seen(parent, tmp_path):
    weights, trained = parent
    other = train(
        dataset(tmp_path / "other", photos(range(20, 24))), tmp_path / "run", SHORT | {"data.hold_out": 0}
    )
    root = dataset(tmp_path / "new", photos(range(28)), split="val")
    results = detr.evaluate([weights, other.best], root)
    assert {each["images"] for each in results["models"].values()} == {28 - len(trained) - 4}


def test_an_export_is_scored_on_the_images_of_its_run(parent, tmp_path):
    weights, trained = parent
    export = detr.export(weights, tmp_path / "model.onnx", stretch=True)
    assert scored(export, dataset(tmp_path / "data", photos(range(20)))) == set(map(str, range(20))) - trained


def test_with_nothing_unseen_a_run_is_refused_unless_that_is_meant(tmp_path):
    root = dataset(tmp_path / "data", photos(range(4)))
    keys = SHORT | {"train.init_from": train(root, tmp_path / "first", SHORT | {"data.hold_out": 0}).best}
    with pytest.raises(detr.InputError, match=r"data\.hold_out=0"):
        train(root, tmp_path / "second", keys)
    assert train(root, tmp_path / "second", keys | {"data.hold_out": 0}).steps == 1


def test_a_resume_survives_renaming_and_the_copies_that_were_left_out(tmp_path):
    def lay_out(name):
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        dataset(tmp_path / "data", photos(range(6), name))
        return dataset(tmp_path / "data", photos(range(4, 8), name), split="val")

    whole = train(lay_out("{}.png"), tmp_path / "whole")
    train(tmp_path / "data", tmp_path / "run", SHORT)
    resumed = train(lay_out("photo {}.png"), tmp_path / "run", {"train.resume": True})
    assert whole.steps == 4 and resumed.last.read_bytes() == whole.last.read_bytes()


@pytest.fixture(params=["with run.json", "without"])
def older(request, tmp_path, monkeypatch):
    shutil.unpack_archive(OLDER_RUN, tmp_path)
    monkeypatch.chdir(tmp_path)
    if request.param == "without":
        Path("run/run.json").unlink()
    expected = json.loads(Path("expected.json").read_bytes())
    return expected | {"val": {Path(name).stem for name in expected["val"]}}


def test_an_older_run_resumes_exactly_and_scores_on_its_own_split(older, capsys):
    assert scored("run") == older["val"]
    assert (
        scored(shutil.copy("run/best.safetensors", "."), "data", overrides={"data.hold_out": 0.25})
        == older["val"]
    )
    for limit in (3, "null"):
        assert main(["resume", "run", f"train.max_steps={limit}"]) == 0
    assert " exact" not in capsys.readouterr().out
    bias = load_file("run/last.safetensors")["decoder.norm.bias"][:8].tolist()
    assert bias == pytest.approx(older["decoder.norm.bias"], abs=1e-4)
    assert scored("run/last.safetensors") == older["val"]


@pytest.mark.parametrize("in_its_folder", [True, False])
def test_a_child_of_an_older_run_validates_on_what_that_has_not_seen(older, in_its_folder):
    weights = "run" if in_its_folder else shutil.copy("run/best.safetensors", ".")
    root = Path("data")
    if in_its_folder:  # which also tells its images under other names
        root = dataset(
            Path("renamed"), {f"x{file.name}": Image.open(file) for file in Path("data/train").iterdir()}
        )
        for file in Path("data/train").iterdir():
            shutil.copyfile(file, root / "train" / f"x{file.name}")
    run = train(root, "child", SHORT | {"train.init_from": weights})
    assert {stem.removeprefix("x") for stem in validated(run.best, root)} <= older["val"]
