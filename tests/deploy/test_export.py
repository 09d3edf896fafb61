import json
import re
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import NoneType

import numpy as np
import onnx
import pytest
import torch
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

import detr
from detr.cli import main
from detr.data.synthetic import write_shapes
from detr.deploy import rewrites, verification
from detr.inference.onnx_file import read_export
from detr.inference.predictor import Predictor
from detr.weights.file import save_weights
from detr.weights.sources import load_model
from tests.deploy.conftest import EXAMPLE, SIZE
from tests.deploy.labelling import own_labels
from tests.inference.messages import lines_naming, naming, warnings_naming
from tests.tiny import REAL_TIME, lively_model

ROOT = Path(__file__).parents[2]
FORMS = [(), ("keep_aspect", "portable"), ("dynamic",), ("stretch", "fp16")]


def slow(*values):
    """An export takes from ten seconds to, if it is dynamic, a minute."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


FLOAT_FORMS = [*FORMS[:2], *slow(FORMS[2])]


def types_of(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), check_type=True, strict_mode=True).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return graph, types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def assert_predicts_as_pytorch(file, weights, photos, batch_size=None):
    runner = detr.load(file)
    original = Predictor(load_model(weights).with_settings(preprocessing=runner.settings.preprocessing))
    assert_same_detections(runner, original, photos, batch_size)


def assert_same_detections(runner, original, photos, batch_size=None):
    files = sorted(photos.iterdir())
    results = (each.predict(files, threshold=0, batch_size=batch_size) for each in (runner, original))
    for found, expected in zip(*results, strict=True):
        assert len(found) == len(expected) > 0
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
        distances = np.abs(found.boxes[:, None] - expected.boxes).max(-1)
        assert np.where(found.labels[:, None] == expected.labels, distances, np.inf).min(1).max() < 0.05


@pytest.mark.parametrize("flags", FLOAT_FORMS)
def test_an_export_predicts_as_pytorch_on_photos_of_any_size(exported, weights, photos, flags):
    assert_predicts_as_pytorch(exported("relation_detr", *flags), weights(), photos, batch_size=4)


@pytest.mark.parametrize(
    "name", ["deformable_detr", *slow("dab_deformable_pp", "dn_deformable_pp", "dino_pp"), *REAL_TIME]
)
def test_a_sibling_exports_and_predicts_as_pytorch(exported, weights, photos, name):
    assert_predicts_as_pytorch(exported(name), weights(name), photos)


@pytest.mark.parametrize("flags", [*slow(*FORMS[:3]), ("free", "raw")])
def test_the_model_of_auto_exports_and_predicts_as_pytorch(exported, weights, photos, flags):
    assert_predicts_as_pytorch(exported("auto", *flags), weights("auto"), photos)


def test_the_example_resizes_without_antialiasing_where_the_model_does(tmp_path, photos, capsys):
    model = lively_model("rf_detr_n")
    model = model.with_settings(preprocessing=replace(model.preprocessing, antialias=False))
    save_weights(model, weights := tmp_path / "m.safetensors")
    file = detr.export(weights, tmp_path / "m.onnx")
    assert_same_detections(detr.load(file), detr.load(weights), photos)
    assert_the_example_agrees(file, photos, capsys)


def test_a_fixed_export_pads_as_the_model_itself_does(weights, tmp_path, monkeypatch):
    monkeypatch.setattr("detr.api.deploy.Scorer", lambda *_: pytest.fail("no image has another shape"))
    data = write_shapes(tmp_path / "data", train=2, val=2, size=(64, 85))
    file = detr.export(weights(), tmp_path / "m.onnx", data=data, stretch=True)
    assert detr.load(file).backend.session.get_inputs()[0].shape == [1, 3, 64, 85]
    assert_same_detections(detr.load(file), detr.load(weights()), data / "val")


@pytest.mark.slow
def test_an_export_that_keeps_the_aspect_pads_a_given_size_too(weights, tmp_path):
    data = write_shapes(tmp_path / "data", train=0, val=2, size=(64, 85))
    file = detr.export(weights(), tmp_path / "m.onnx", size=(64, 85), keep_aspect=True)
    assert_same_detections(detr.load(file), detr.load(weights()), data / "val")


def test_stretching_photos_of_other_shapes_is_warned_of(weights, photos, tmp_path, capsys):
    detr.export(weights(), tmp_path / "m.onnx", size=(64, 90), data=photos, stretch=True)
    said = capsys.readouterr().out
    assert lines_naming(said, 4, 7)  # how many are stretched
    assert warnings_naming(said, "--stretch", 7, 100.0, but=["AP"])  # the model's agreement with itself


@pytest.mark.parametrize("flags", [*FLOAT_FORMS, FORMS[3]])
def test_the_file_is_standard_and_self_contained(exported, flags):
    path = exported("relation_detr", *flags)
    model = onnx.load(path, load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert not {"BatchNormalization", "Dropout", "If", "Loop"} & {node.op_type for node in model.graph.node}
    assert all(np.isfinite(numpy_helper.to_array(tensor)).all() for tensor in model.graph.initializer)
    content = path.read_bytes()
    for word in (str(ROOT), sys.prefix, str(path.parent.parent), "denoising", "queries/heads.1"):
        assert word.encode() not in content
    takes_sizes = {"keep_aspect", "dynamic"}.intersection(flags)
    assert [value.name for value in model.graph.input] == ["images", "sizes"][: 2 if takes_sizes else 1]
    assert [value.name for value in model.graph.output] == ["scores", "labels", "boxes"]


def test_the_metadata_is_as_documented(exported):
    (entry,) = onnx.load(exported()).metadata_props
    assert entry.key == "relation_detr"
    assert json.loads(entry.value) == {
        "format_version": 3,
        "written_by": detr.__version__,
        "lineage": {"trained": "", "validated": "", "scenes": ""},
        "classes": {"names": ["circle", "square", "triangle"], "ids": [1, 2, 3]},
        "preprocessing": {
            "short_side": 64,
            "long_side": 128,
            "mean": [0.485, 0.456, 0.406],
            "std": [0.229, 0.224, 0.225],
            "pad_multiple": 32,
            "size": [64, 96],
            "stretch": True,
            "contrast": "stretch",
            "antialias": True,
        },
        "threshold": 0.01,
        "class_thresholds": {"square": 0.02},
        "tiling": None,
        "nms": None,
        "raw": False,
        "own_scale": False,
        "precision": "float32",
        "float_only": ["decoder.relation"],
    }


def test_portable_is_opset_13_with_simple_operators(exported):
    model = onnx.load(exported("relation_detr", "keep_aspect", "portable"))
    assert [opset.version for opset in model.opset_import] == [13]
    used = {node.op_type for node in model.graph.node}
    assert not used & {"GridSample", "LayerNormalization", "Mod", "Einsum", "CumSum", "ReduceMin"}
    assert all(all(node.input) for node in model.graph.node if node.op_type == "Resize")  # PPQ wants each one


def test_a_portable_export_survives_the_zeros_on_which_ppq_tries_it(exported):
    session = detr.load(exported("relation_detr", "keep_aspect", "portable")).backend.session
    zeros = {"images": np.zeros((1, 3, *SIZE), np.float32), "sizes": np.zeros((1, 2), np.int64)}
    assert all(np.isfinite(output).all() for output in session.run(None, zeros))


def test_fp16_keeps_boxes_places_and_the_relation_bias_in_float32(exported):
    graph, types = types_of(exported("relation_detr", "stretch", "fp16"))
    single, half = TensorProto.FLOAT, TensorProto.FLOAT16
    assert [types[value.name] for value in (*graph.input, *graph.output)] == [1, 1, TensorProto.INT64, 1]
    assert {types[node.input[1]] for node in graph.node if node.op_type == "Conv"} == {half}
    assert {
        types[node.input[1]]
        for node in graph.node
        if "feedforward/" in node.name and node.op_type == "MatMul"
    } == {half}
    assert {types[node.output[0]] for node in graph.node if "/relation/" in node.name} == {single}

    # Back from each exact value, all is float32 as far as the cast of a linear layer's output.
    makers = {name: node for node in graph.node for name in node.output}
    waiting = [node.input[1] for node in graph.node if node.op_type == "GridSample"] + ["boxes"]
    seen, casts = set(), 0
    while waiting:
        name = waiting.pop()
        if name in seen or types.get(name) not in (single, half):
            continue
        seen.add(name)
        assert types[name] == single, name
        if (node := makers.get(name)) and node.op_type == "Cast":
            assert makers[node.input[0]].op_type == "MatMul", name
            casts += 1
        elif node:
            waiting.extend(node.input)
    assert casts >= 6
    assert exported("relation_detr", "stretch", "fp16").stat().st_size < 0.65 * exported().stat().st_size


def test_fp16_leaves_in_float32_what_would_overflow(tmp_path):
    model = lively_model("detr")
    model.module.neck.bias.data[0] = 1e5
    save_weights(model, tmp_path / "large.safetensors")
    graph, types = types_of(
        detr.export(tmp_path / "large.safetensors", tmp_path / "m.onnx", size=SIZE, fp16=True)
    )
    kinds = {node.name: types[node.output[0]] for node in graph.node if node.op_type == "Conv"}
    assert kinds.pop("/model/neck/Conv") == TensorProto.FLOAT
    assert set(kinds.values()) == {TensorProto.FLOAT16}


def test_tied_proposals_do_not_fail_the_check(tmp_path):
    model = lively_model()
    model.module.queries.heads[0].class_head.weight.data.zero_()
    save_weights(model, tmp_path / "tied.safetensors")
    assert detr.export(tmp_path / "tied.safetensors", tmp_path / "m.onnx", stretch=True).is_file()


def test_a_wrong_graph_is_not_kept(weights, exported, tmp_path, monkeypatch, capsys):
    attention, earlier = rewrites._attention, exported().read_bytes()
    monkeypatch.setattr(rewrites, "_attention", lambda *inputs: attention(*inputs) * 0.5)
    (output := tmp_path / "m.onnx").write_bytes(earlier)
    assert main(["export", str(weights("detr")), "-o", str(output), "--stretch"]) == 1
    assert lines_naming(capsys.readouterr().err, verification.TOLERANCE)
    assert list(tmp_path.iterdir()) == [output] and output.read_bytes() == earlier


@pytest.mark.parametrize("row", [*slow(0), 4, 299])
def test_the_check_forgives_one_stray_row_only_among_the_least_confident(tmp_path, monkeypatch, row):
    def straying(*inputs):
        scores, labels, boxes = detect(*inputs)
        boxes[:, row] += 0.1
        return scores, labels, boxes

    detect = verification.detect
    monkeypatch.setattr(verification, "detect", straying)
    model = lively_model("deformable_detr", {"model.queries": 300, "model.detections": 300})
    save_weights(model.with_settings(threshold=0.9, class_thresholds={}), tmp_path / "m.safetensors")
    options = ["-o", str(tmp_path / "m.onnx"), "--stretch"]
    assert main(["export", str(tmp_path / "m.safetensors"), *options]) == (row < 5)


@pytest.mark.parametrize("fault", [*slow("deleted", "empty"), "cut short"])
def test_a_bad_image_blocks_neither_export_nor_quantize(weights, shapes, tmp_path, capsys, fault):
    data, file = shutil.copytree(shapes, tmp_path / "data"), str(tmp_path / "m.onnx")
    for bad in (min((data / split).iterdir()) for split in ("train", "val")):
        bad.write_bytes(bad.read_bytes()[: 0 if fault == "empty" else 700])
        if fault == "deleted":
            bad.unlink()
    assert main(["export", str(weights("detr")), "-o", file, "--data", str(data), "--stretch"]) == 0
    figures = tmp_path / "figures.json"
    options = ["-o", str(tmp_path / "int8.onnx"), "--max-ap-drop", "100", "--json", str(figures)]
    assert main(["quantize", file, "--data", str(data), *options]) == 0
    assert json.loads(figures.read_bytes())["images"] == {"calibration": 5, "search": 5, "report": 3}
    assert "Warning" in capsys.readouterr().out


def test_export_and_quantize_read_a_dataset_by_the_keys_that_are_set(weights, shapes, tmp_path, capsys):
    labels, file = str(next(shapes.rglob("*train.json"))), str(tmp_path / "m.onnx")
    overrides = {"data.val_annotations": next(shapes.rglob("*val.json"))}
    for path, status in [("absent.json", 2), (*overrides.values(), 0)]:
        options = ["--data", labels, "--set", f"data.val_annotations={path}"]
        assert main(["export", str(weights("detr")), "-o", file, "--stretch", *options]) == status
    assert not lines_naming(capsys.readouterr().out, labels)  # as a dataset of one split would be
    result = detr.quantize(file, labels, tmp_path / "int8.onnx", max_ap_drop=100, overrides=overrides)
    assert result.to_dict()["images"] == {"calibration": 6, "search": 6, "report": 4}


class Frozen(torch.nn.Module):
    """A backbone that reads one side as a plain number, which tracing takes for a constant."""

    def __init__(self, axis):
        super().__init__()
        self.convolution, self.axis = torch.nn.Conv2d(3, 8, 16, 16), axis

    def forward(self, images):
        x = self.convolution(images)
        return [x.narrow(self.axis, 0, int(x.shape[self.axis]))]


def frozen_batch(pretrained):
    return Frozen(0)


def frozen_height(pretrained):
    return Frozen(2)


def frozen_width(pretrained):
    return Frozen(3)


@pytest.mark.parametrize("axis", [*slow("batch", "width"), "height"])
def test_every_dynamic_axis_is_checked_at_a_second_value(tmp_path, axis):
    backbone = f"tests.deploy.test_export:frozen_{axis}"
    save_weights(lively_model("detr", {"model.backbone.name": backbone}), tmp_path / "own.safetensors")
    with pytest.raises(detr.RunError, match="--dynamic"):
        detr.export(tmp_path / "own.safetensors", tmp_path / "m.onnx", dynamic=True, backbone=backbone)
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.slow
def test_a_backbone_that_needs_one_size_is_told_how_to_get_it(tmp_path):
    backbone = "tests.deploy.test_export:frozen_height"
    save_weights(lively_model("detr", {"model.backbone.name": backbone}), tmp_path / "own.safetensors")
    with pytest.raises(detr.RunError, match="--size"):
        detr.export(tmp_path / "own.safetensors", tmp_path / "m.onnx", backbone=backbone)
    assert detr.export(
        tmp_path / "own.safetensors", tmp_path / "m.onnx", backbone=backbone, size=SIZE
    ).is_file()


def test_the_commands_export_evaluate_and_predict(weights, shapes, tmp_path, capsys):
    file, figures = str(tmp_path / "模型.onnx"), tmp_path / "figures.json"
    assert main(["export", str(weights("detr")), "-o", file, "--data", str(shapes), "--keep-aspect"]) == 0
    assert lines_naming(capsys.readouterr().out, 4, "PyTorch", but=["--data"])
    assert detr.load(file).settings.preprocessing.size == SIZE
    data = own_labels(weights("detr"), shapes, tmp_path / "data")
    assert main(["eval", file, "--data", str(data), "--json", str(figures)]) == 0
    expected = detr.evaluate(weights("detr"), data).to_dict()
    assert expected["AP"] > 0.95 and expected["threshold"] > 0
    found = json.loads(figures.read_text(encoding="utf-8"))
    assert (found["AP"], found["threshold"]) == pytest.approx(
        (expected["AP"], expected["threshold"]), abs=1e-4
    )
    assert main(["predict", file, str(shapes / "val"), "--json", str(rows := tmp_path / "rows.json")]) == 0
    assert len(json.loads(rows.read_text(encoding="utf-8"))) == 4 * 12


def assert_the_example_agrees(file, photos, capsys, threshold=0):
    photo = photos / "1.png"
    capsys.readouterr()
    runpy.run_path(EXAMPLE)["main"](str(file), str(photo), None if threshold is None else str(threshold))
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    expected = detr.load(file).predict(photo, threshold=threshold)
    assert [row["name"] for row in rows] == expected.names
    np.testing.assert_allclose([row["box"] for row in rows], expected.boxes, atol=0.02)


def test_the_example_follows_the_stored_thresholds(exported, photos, tmp_path, capsys):
    found = detr.load(exported("detr")).predict(photos / "1.png", threshold=0)
    model, metadata = read_export(exported("detr"))
    thresholds = {"threshold": 1.0, "class_thresholds": {found.names[0]: float(found.scores[:2].mean())}}
    replace(metadata, settings=replace(metadata.settings, **thresholds)).write_into(model)
    onnx.save(model, file := tmp_path / "m.onnx")
    assert len(detr.load(file).predict(photos / "1.png")) == 1
    assert_the_example_agrees(file, photos, capsys, threshold=None)


@pytest.mark.parametrize("flags", FLOAT_FORMS)
def test_the_example_gives_the_predictors_detections(exported, photos, capsys, flags):
    assert_the_example_agrees(exported("relation_detr", *flags), photos, capsys)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "m.onnx", "--size", "0", "64"], naming(0, 64, 32, 8192)),
        (["-o", "m.onnx", "--stretch", "--dynamic"], naming("--stretch", "--dynamic")),
        (["-o", "m.onnx", "--stretch", "--keep-aspect"], naming("--stretch", "--keep-aspect")),
        (["-o", "m.safetensors"], naming("m.safetensors", ".onnx")),
        (["-o", "m.onnx", "--data", "nowhere"], naming("nowhere")),
    ],
)
def test_mistakes_are_named(weights, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    assert main(["export", str(weights("detr")), *options]) == 2
    assert re.search(message, capsys.readouterr().err) and not list(tmp_path.iterdir())


def test_files_that_cannot_be_run_are_named(exported, tmp_path):
    path, model = tmp_path / "m.onnx", onnx.load(exported("detr"))
    path.write_bytes(exported("detr").read_bytes()[:5000])
    with pytest.raises(detr.InputError, match=naming(path)) as caught:
        detr.load(path)
    assert isinstance(caught.value.__cause__, DecodeError)
    for value, named, cause in (
        ('{"format_version": 4}', [4, 3], NoneType),
        ("[", [], json.JSONDecodeError),
        (None, ["relation_detr", "detr export"], NoneType),
    ):
        onnx.helper.set_model_props(model, {"relation_detr": value} if value else {})
        onnx.save(model, path)
        with pytest.raises(detr.InputError, match=naming(path, *named)) as caught:
            detr.load(path)
        assert isinstance(caught.value.__cause__, cause)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [*FORMS, ("free",), ("portable",), ("dynamic", "fp16", "portable")])
@pytest.mark.parametrize(
    "name", ["detr", "deformable_detr", "dab_deformable_pp", "dn_deformable_pp", "dino_pp"]
)
def test_every_model_exports_in_every_form(exported, weights, photos, name, flags):
    file = exported(name, *flags)
    types_of(file)
    if "fp16" not in flags:
        assert_predicts_as_pytorch(file, weights(name), photos)


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL_TIME)
def test_a_model_of_one_size_exports_in_every_fixed_form(exported, weights, photos, name):
    assert_predicts_as_pytorch(exported(name, "portable"), weights(name), photos)
    types_of(exported(name, "fp16", "portable"))
    with pytest.raises(detr.InputError, match=naming("--dynamic", but=["--stretch"])):
        exported(name, "dynamic")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["fp16", "portable", "dynamic"])
@pytest.mark.parametrize("backbone", ["swin_l", "focalnet_l", "test_vit", "test_convnext"])
def test_every_kind_of_backbone_exports(tmp_path, backbone, flag):
    model = lively_model(
        "detr", {"model.backbone.name": backbone, "data.image_size": 256, "data.max_size": 288}
    )
    save_weights(model, weights := tmp_path / "m.safetensors")
    types_of(detr.export(weights, tmp_path / "m.onnx", size=(256, 288), **{flag: True}))
    for file in tmp_path.iterdir():  # up to 800 MB each
        file.unlink()


def test_scores_below_what_a_runtimes_sigmoid_resolves_keep_their_order(tmp_path):
    model = lively_model("auto", {"model.backbone.context": None, "model.backbone.last_stride": 16})
    model.module.queries.class_head.bias.data.fill_(-16)
    save_weights(model, tmp_path / "unsure.safetensors")
    file = detr.export(tmp_path / "unsure.safetensors", tmp_path / "unsure.onnx", size=(64, 64), stretch=True)
    picture = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    ours, theirs = (
        detr.load(each).predict(picture, threshold=0) for each in (tmp_path / "unsure.safetensors", file)
    )
    assert ours.scores.max() < 1e-4 and ours.labels[:10].tolist() == theirs.labels[:10].tolist()
