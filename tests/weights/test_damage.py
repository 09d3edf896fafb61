"""Weights and exports whose bytes or metadata are not as they were written."""

import json
import re
import shutil
from functools import reduce
from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import detr
from detr.cli import main
from detr.weights.file import DamagedFile, save_weights
from detr.weights.sources import load_model
from tests.inference.messages import lines_naming, naming
from tests.tiny import tiny_model

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_1"
EXPORT, PHOTO = FIXTURE / "exports" / "stretch.onnx", FIXTURE / "exports" / "picture.png"
EDITS = [
    {"preprocessing.short_side": 0},
    {"preprocessing.short_side": "800"},
    {"preprocessing.short_side": 96_000, "preprocessing.long_side": 96_000},
    {"preprocessing.long_side": -1},
    {"preprocessing.size": [96_000, 96_000]},
    {"preprocessing.size": [64]},
    {"preprocessing.size": None, "preprocessing.stretch": True},
    {"preprocessing.stretch": "no"},
    {"preprocessing.mean": [0.5, 0.5]},
    {"preprocessing.mean": [0.5, 0.5, "0.5"]},
    {"preprocessing.mean": [float("nan")] * 3},
    {"preprocessing.std": [0, 0, 0]},
    {"preprocessing.pad_multiple": 0},
    {"preprocessing.pad_multiple": 96_000},
    {"preprocessing": {}},
    {"threshold": "high"},
    {"threshold": 50},
    {"class_thresholds": {"circle": None}},
    {"classes.names": ["circle"]},
    {"classes.names": ["circle"], "classes.ids": [1]},
    {"classes.names": "abc"},
    {"classes": {"names": [], "ids": []}},
    {"tiling": {"side": 0}},
    {"nms": 2},
    {"format_version": "1"},
]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    save_weights(tiny_model(), path := tmp_path_factory.mktemp("new") / "m.safetensors")
    return path


def changed(text, changes):
    header = json.loads(text)
    for key, value in changes.items():
        *parents, last = key.split(".")
        reduce(dict.get, parents, header)[last] = value
    return json.dumps(header)


def edited(source, folder, changes):
    path = folder / f"edited{source.suffix}"
    if source.suffix == ".onnx":
        model = onnx.load(source)
        (entry,) = (each for each in model.metadata_props if each.key == "relation_detr")
        entry.value = changed(entry.value, changes)
        onnx.save(model, path)
    else:
        with safe_open(source, "pt") as file:
            text = file.metadata()["relation_detr"]
        save_file(load_file(source), path, {"relation_detr": changed(text, changes)})
    return path


def predict(model, folder):
    return main(["predict", str(model), str(PHOTO), "--threshold", "0", "--json", str(folder / "found.json")])


@pytest.mark.parametrize("changes", EDITS, ids=str)
def test_metadata_that_makes_no_sense_is_refused(weights, tmp_path, capsys, changes):
    key = next(iter(changes)).partition(".")[0]
    # Too few classes show in the class heads, and weights refuse a version that is text by its type.
    named = {"classes": "class", "format_version": "format_version|'str'"}.get(key, key)
    for source in (weights, EXPORT):
        path = edited(source, tmp_path, changes)
        assert predict(path, tmp_path) == 2
        (message,) = lines_naming(capsys.readouterr().err, path)
        assert re.search(named, message.replace(str(path), ""))


@pytest.mark.parametrize(
    "changes",
    [
        {"preprocessing.size": [32, 32]},
        {"preprocessing.stretch": False},
        {"precision": 8},
        {"float_only": "a"},
    ],
    ids=str,
)
def test_an_exports_metadata_must_fit_its_graph(tmp_path, changes):
    path, (key,) = edited(EXPORT, tmp_path, changes), changes
    message = naming(path, key.rpartition(".")[2])
    with pytest.raises(detr.InputError, match=message):
        detr.load(path)
    with pytest.raises(detr.InputError, match=message):
        detr.quantize(path, FIXTURE / "data", tmp_path / "int8.onnx")


def test_the_message_names_the_key_and_its_value(weights, tmp_path):
    with pytest.raises(detr.InputError, match=naming("preprocessing.short_side", 0, 16)):
        detr.load(edited(weights, tmp_path, {"preprocessing.short_side": 0}))


def test_sensible_edits_are_followed(weights, tmp_path):
    changes = {"classes.names": ["丸", "b", "c"], "threshold": 1, "preprocessing.long_side": 100_000}
    settings = load_model(edited(weights, tmp_path, changes)).settings
    assert (settings.classes.names[0], settings.threshold, settings.preprocessing.long_side) == (
        "丸",
        1,
        100_000,
    )


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_any_bit_that_flips_in_the_tensors_is_noticed(weights, place, bit):
    content = bytearray(weights.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    content[start + int(place * (len(content) - start))] ^= 1 << bit
    (path := weights.with_name("flipped.safetensors")).write_bytes(content)
    with pytest.raises(DamagedFile, match=naming(path, "checksums")):
        load_model(path)


def test_tensors_that_were_changed_on_purpose_open_without_the_checksums(weights, tmp_path):
    path = Path(shutil.copy(weights, tmp_path))
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    assert load_model(edited(path, tmp_path, {"checksums": None})).classes == load_model(weights).classes
