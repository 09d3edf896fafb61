import json
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import detr
from detr.cli import main
from detr.deploy.raw import wrap
from detr.inference.canvas import Canvas
from detr.inference.onnx_backend import OnnxBackend, model_inputs
from detr.inference.onnx_file import read_export
from detr.inference.onnx_metadata import Metadata
from detr.inference.predictor import Predictor
from detr.inference.runtimes import OpenVinoSession
from detr.structures.classes import UNUSED, Classes
from detr.structures.preprocessing import Preprocessing
from detr.structures.quadrilaterals import of_sides
from detr.structures.resize import Fit, ShortSide, Stretch
from detr.structures.settings import InferenceSettings
from detr.structures.tiling import Tiling
from detr.tasks.keypoints import Keypoints
from detr.tasks.keypoints.skeleton import Skeleton
from detr.tasks.masks import Masks
from detr.tasks.rotated import Rotated
from detr.weights.file import save_weights
from tests.deploy.conftest import EXAMPLE
from tests.inference.messages import naming
from tests.tiny import lively_model

CLASSES = Classes(("a", UNUSED, "b"), (1, 2, 3))
sides = st.integers(1, 220)


def run(model, picture):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, {"image": np.asarray(picture)})


def noise(height, width):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


def made_up_raw_file(inference, seed, masks=None, count=12, points=False):
    """It finds the same random boxes on every window, so that neighbouring tiles have much to disagree on."""
    rng, steps, value = np.random.default_rng(seed), inference.preprocessing, helper.make_tensor_value_info
    corners = np.sort(rng.uniform(-0.2, 1.2, (1, count, 2, 2)), axis=2)
    outputs = {
        "scores": -np.sort(-rng.random((1, count), np.float32)),
        "labels": rng.integers(3, size=(1, count)),
        "boxes": corners.reshape(1, count, 4).astype(np.float32),
    }
    if masks:
        outputs["mask_embeddings"] = rng.normal(size=(1, count, 3)).astype(np.float32)
        outputs["mask_features"] = rng.normal(size=(1, 3, 8, 8)).astype(np.float32)
    if points:
        sides = np.c_[corners.mean(2)[0], rng.uniform(0.1, 1.5, (count, 2)), rng.uniform(-90, 90, count)]
        outputs["parallelograms"] = of_sides(sides)[None].astype(np.float32)
        outputs["poses"] = rng.random((1, count, 2, 3), np.float32)
    inputs = [value("images", TensorProto.FLOAT, [1, 3, *(steps.size or ("height", "width"))])]
    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(x))
            for name, x in outputs.items()
        ],
        "detector",
        inputs if steps.stretch else [*inputs, value("sizes", TensorProto.INT64, [1, 2])],
        [value(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in outputs.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    tasks = [Masks().from_json(masks)] if masks else []
    if points:
        tasks += [Rotated(), Keypoints((Skeleton.of(2), Skeleton(), Skeleton.of(1)))]
    metadata = Metadata(inference, (32, 32), (), raw=True, tasks=tasks)
    metadata.write_into(model)
    return wrap(model, metadata)


@settings(max_examples=60)
@given(
    size=st.tuples(sides, sides),
    tiling=st.none() | st.builds(Tiling, st.integers(50, 130), st.booleans()),
    nms=st.sampled_from([None, 0.3, 0.7]),
    threshold=st.sampled_from([0.0, 0.4, 1.0]),
    masks=st.sampled_from([None, "in_box", "anywhere"]),
    points=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_thresholds_tiles_nms_and_shapes_are_those_of_predict(
    size, tiling, nms, threshold, masks, points, seed
):
    inference = InferenceSettings(
        classes=CLASSES,
        preprocessing=Preprocessing(Stretch((32, 32))),
        threshold=threshold,
        class_thresholds={"b": threshold**0.5},
        tiling=tiling,
        nms=nms,
    )
    raw = made_up_raw_file(inference, seed, masks, points=points)
    boxes, scores, labels, *drawn = run(raw, noise(*size))
    expected = Predictor(OnnxBackend(raw.SerializeToString())).predict(noise(*size))
    assert (scores.tolist(), labels.tolist()) == (expected.scores.tolist(), expected.labels.tolist())
    np.testing.assert_allclose(boxes, expected.boxes, atol=1e-3)
    if masks:  # a logit may round to the other side of 0
        assert drawn[0].shape == expected.masks.shape and (drawn[0] != expected.masks).sum() <= 3
    if points:
        np.testing.assert_allclose(drawn[-2], expected.corners, atol=0.01)
        np.testing.assert_allclose(drawn[-1], expected.keypoints, atol=1e-3)


@settings(max_examples=30)
@given(
    size=st.tuples(sides, sides),
    resize=st.sampled_from(
        [Stretch((40, 64)), Fit((40, 64)), ShortSide(40, 70), Canvas((50, 64), ShortSide(40, 70))]
    ),
    antialias=st.booleans(),
)
def test_the_detector_gets_the_inputs_that_predict_gives_it(size, resize, antialias):
    steps = Preprocessing(resize, antialias=antialias)
    inference = InferenceSettings(classes=CLASSES, preprocessing=steps)
    raw, picture = made_up_raw_file(inference, 0), noise(*size)
    expected = model_inputs([steps.pixels(picture)], steps)
    raw.graph.output.extend(onnx.ValueInfoProto(name=name) for name in expected)
    level = 1 / 255 / min(steps.std)  # Pillow rounds between its two passes in its own way
    for found, wanted in zip(run(raw, picture)[3:], expected.values(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1.01 * level if antialias else 1e-3)


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    """A real model's weights, and its raw export."""
    folder = tmp_path_factory.mktemp("raw")
    model = lively_model("detr", {"data.resize": "stretch", "data.max_size": 64})
    model = model.with_settings(tiling=Tiling(64, whole_picture=False), nms=0.9)
    save_weights(model, folder / "m.safetensors")
    assert main(["export", str(folder / "m.safetensors"), "-o", str(folder / "m.onnx"), "--raw"]) == 0
    return folder / "m.safetensors", folder / "m.onnx"


def assert_same(outputs, expected):
    boxes, scores, labels = outputs
    assert len(scores) == len(expected) > 0 and (np.diff(scores) <= 0).all()
    np.testing.assert_allclose(scores, expected.scores, atol=1e-4)
    distances = np.abs(boxes[:, None] - expected.boxes).max(-1)
    assert np.where(labels[:, None] == expected.labels, distances, np.inf).min(1).max() < 0.05


def test_a_raw_file_gives_what_its_weights_give(tiled, tmp_path, capsys):
    weights, file = tiled
    noise(100, 150).save(photo := tmp_path / "photo.png")
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    assert [(each.name, each.type) for each in session.get_inputs()] == [("image", "tensor(uint8)")]
    assert [each.name for each in session.get_outputs()] == ["boxes", "scores", "labels"]
    expected = detr.load(weights).predict(photo)
    assert_same(run(file, Image.open(photo)), expected)
    assert_same(run(file, Image.open(photo)), detr.load(file).predict(photo))

    capsys.readouterr()
    runpy.run_path(EXAMPLE)["main"](str(file), str(photo))
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert sorted(row["name"] for row in rows) == sorted(expected.names)


@pytest.mark.parametrize("size", [(64, 100), (75, 64)])  # which need no resizing, and so are exact
def test_a_raw_file_follows_the_shape_of_each_picture(exported, weights, size):
    found = run(exported("auto", "free", "raw"), noise(*size))
    assert_same(found, detr.load(weights("auto")).predict(noise(*size)))


def test_a_raw_file_is_raw_in_int8_too(tiled, shapes, tmp_path):
    result = detr.quantize(tiled[1], shapes, int8 := tmp_path / "int8.onnx", max_ap_drop=200)
    assert result.after.bytes == int8.stat().st_size < 0.6 * tiled[1].stat().st_size
    assert read_export(int8)[1].precision == "int8"
    assert_same(run(int8, noise(100, 150)), detr.load(int8).predict(noise(100, 150)))


def test_the_example_does_not_run_a_tiled_model_without_its_tiles(tiled, photos, tmp_path):
    detector, metadata = read_export(tiled[1])
    replace(metadata, raw=False).write_into(detector)
    onnx.save(detector, file := tmp_path / "m.onnx")
    with pytest.raises(SystemExit, match="--raw"):
        runpy.run_path(EXAMPLE)["main"](str(file), str(photos / "0.png"))


def test_what_raw_cannot_do_is_named(tiled, photos, tmp_path):
    with pytest.raises(detr.InputError, match=naming("--raw", "--portable")):
        detr.export(tiled[0], tmp_path / "m.onnx", raw=True, portable=True)
    with pytest.raises(detr.InputError, match=naming(tiled[1], "--raw")):
        detr.calibration_loader(tiled[1], photos)


def varied_raw_files():
    for resize, tiling in [(ShortSide(40, 70), None), (Canvas((50, 64), ShortSide(40, 70)), Tiling(60))]:
        inference = InferenceSettings(
            classes=CLASSES, preprocessing=Preprocessing(resize), tiling=tiling, nms=0.5
        )
        yield made_up_raw_file(inference, 0, "in_box")
        yield made_up_raw_file(inference, 0, points=True)


def test_a_raw_file_loads_without_a_warning(capfd):
    for raw in varied_raw_files():
        assert len(run(raw, noise(100, 150))[0])
    assert not capfd.readouterr().err


def test_openvino_shrinks_a_picture_with_antialiasing_too():
    steps, picture = Preprocessing(ShortSide(40, 70)), noise(150, 200)
    raw = made_up_raw_file(InferenceSettings(classes=CLASSES, preprocessing=steps), 0)
    raw.graph.output.append(onnx.ValueInfoProto(name="images"))
    session = OpenVinoSession(raw.SerializeToString(), "CPU", "raw")
    (found,) = session.run(["images"], {"image": np.array(picture)})
    expected = model_inputs([steps.pixels(picture)], steps)["images"]
    np.testing.assert_allclose(found, expected, atol=1.01 / 255 / min(steps.std))


@pytest.mark.slow
def test_a_raw_file_runs_in_the_oldest_onnx_runtime_that_we_name(tmp_path):
    install = ["pip", "install", "--no-deps", "--target", tmp_path, "onnxruntime==1.20.*"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    program = """
import numpy, onnxruntime
assert onnxruntime.__version__.startswith("1.20")
print(onnxruntime.InferenceSession("raw.onnx").run(None, {"image": numpy.zeros((100, 150, 3), "uint8")})[0].tolist())
"""
    for raw in varied_raw_files():
        onnx.save(raw, tmp_path / "raw.onnx")
        old = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True)
        np.testing.assert_allclose(
            json.loads(old.stdout), run(raw, Image.new("RGB", (150, 100)))[0], atol=1e-3
        )
        assert not old.stderr


def test_no_two_scripts_share_a_name():
    """They would take each other's place in a graph."""
    package = Path(detr.__file__).parent
    files = [*package.glob("deploy/raw/*.py"), *package.glob("tasks/**/raw.py")]
    names = [
        name for file in files for name in re.findall(r"@script.*\n *def (\w+)", file.read_text("utf-8"))
    ]
    assert len(names) == len(set(names)) > 40
