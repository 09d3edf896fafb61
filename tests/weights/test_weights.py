import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from detr import InputError
from detr.structures.classes import Classes
from detr.weights.file import DamagedFile, save_weights
from detr.weights.sources import load_model
from tests.inference.messages import naming
from tests.tiny import random_batch, tiny_model


@pytest.fixture
def saved(tmp_path):
    save_weights(tiny_model(), tmp_path / "best.safetensors")
    return tmp_path / "best.safetensors"


def edit_header(path, change):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["relation_detr"])
    change(header)
    edited = path.with_name("edited.safetensors")
    save_file(load_file(path), edited, {"relation_detr": json.dumps(header)})
    return edited


@pytest.mark.parametrize("name", ["relation_detr", "dn_deformable_pp", "deformable_detr", "detr"])
def test_a_weights_file_rebuilds_its_model(tmp_path, name):
    model = tiny_model(
        Classes(("猫", "${x}", "010"), (0, 7, 2**40)), name, {"model.backbone.pretrained": True}
    )
    model = model.with_settings(threshold=0.4, class_thresholds={"猫": 0.3})
    save_weights(model, tmp_path / "模型.safetensors")
    state = torch.get_rng_state()
    loaded = load_model(tmp_path / "模型.safetensors")
    assert torch.get_rng_state().equal(state)
    assert vars(loaded) | {"module": None} == vars(model) | {"module": None}
    assert loaded.module(random_batch()).decoder.logits.equal(model.module(random_batch()).decoder.logits)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(format_version=2), naming("edited.safetensors", 2, 1)),
        (lambda header: header.pop("classes"), naming("edited.safetensors", "classes")),
        (
            lambda header: header["model"].update(width=128),
            naming("edited.safetensors", "neck.levels.0.0.weight"),
        ),
        (
            lambda header: header["model"].update(decoder_layers=3),
            naming("edited.safetensors", "decoder.layers.2"),
        ),
        (
            lambda header: header["model"]["backbone"].update(name="hf-hub:timm/resnet18"),
            naming("hf-hub:timm/resnet18", "timm.list_models"),
        ),
        (lambda header: header["model"]["backbone"].update(name="this:s"), naming("this:s", "--backbone")),
    ],
)
def test_a_header_that_cannot_be_followed_is_explained(saved, change, message):
    with pytest.raises(InputError, match=message):
        load_model(edit_header(saved, change))
    assert "this" not in sys.modules


def test_an_own_backbone_loads_once_the_user_names_it(tmp_path):
    name = "tests.tiny:own_backbone"
    save_weights(tiny_model(overrides={"model.backbone.name": name}), tmp_path / "own.safetensors")
    assert load_model(tmp_path / "own.safetensors", backbone=name).module.backbone.channels == [8, 8, 8]


@pytest.mark.parametrize("keep", [0, 5, 100, -100])
@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_a_file_that_is_cut_short_is_named(saved, suffix, keep):
    file = saved.with_name(f"cut{suffix}")
    shutil.copy(saved, file) if suffix == ".safetensors" else torch.save(load_file(saved), file)
    file.write_bytes(file.read_bytes()[:keep])
    kind = DamagedFile if suffix == ".safetensors" else InputError
    with pytest.raises(kind, match=naming(file, but=["torch.load", "detr models"])) as caught:
        load_model(file)
    assert caught.value.__cause__  # the reader's own error


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_file_of_another_kind_is_explained_and_runs_nothing(tmp_path):
    torch.save({"model": Trap(tmp_path / "sprung")}, tmp_path / "objects.pth")
    (tmp_path / "bare.pth").write_bytes(pickle.dumps(Trap(tmp_path / "sprung"), protocol=2))
    torch.save({"fc.weight": torch.ones(1)}, tmp_path / "classifier.pth")
    torch.save([1, 2], tmp_path / "list.pth")
    save_file({"a": torch.ones(1)}, tmp_path / "other.safetensors")
    (tmp_path / "page.pth").write_text("<html>Not found</html>", encoding="utf-8")
    remedies = {"torch.load", "detr models", "model.backbone.weights"}
    for name, named, is_readable in [
        ("objects.pth", ["torch.load"], False),
        ("bare.pth", ["torch.load"], False),
        ("classifier.pth", ["Relation-DETR", "detr models"], True),
        ("list.pth", [], True),
        ("other.safetensors", ["model.backbone.weights"], True),
        ("page.pth", [], False),
    ]:
        with pytest.raises(InputError, match=naming(name, *named, but=remedies.difference(named))) as caught:
            load_model(tmp_path / name)
        assert isinstance(caught.value.__cause__, pickle.UnpicklingError) != is_readable
    assert not (tmp_path / "sprung").exists()


def test_a_mistyped_path_is_an_error(saved, monkeypatch):
    monkeypatch.chdir(saved.parent.parent)
    with pytest.raises(InputError, match=naming("bset.safetensors", "best.safetensors", "detr models")):
        load_model(f"{saved.parent.name}/bset.safetensors")
    with pytest.raises(InputError, match=naming("run-2", "detr models")):
        load_model(f"{saved.parent.name}/run-2")
    saved.unlink()
    with pytest.raises(InputError, match=naming(saved.parent, "best.safetensors", "config.json")):
        load_model(saved.parent)


def test_a_weights_file_can_be_read_by_whoever_can_read_other_files(saved):
    other = saved.with_name("other")
    other.touch()
    assert saved.stat().st_mode == other.stat().st_mode
