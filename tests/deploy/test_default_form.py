"""With no options an export sees each picture as its run does, and with a fixed size at the same scale."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import detr
from detr.inference.onnx_file import read_export
from detr.structures.tiling import Tiling
from detr.weights.file import save_weights
from detr.weights.sources import load_model
from tests.deploy.conftest import PHOTO_SIZES
from tests.deploy.test_export import (
    assert_predicts_as_pytorch,
    assert_same_detections,
    assert_the_example_agrees,
    slow,
)
from tests.inference.messages import naming
from tests.tiny import lively_model


def with_settings(source, path, **settings):
    """The detector of an export, to be run in another way."""
    model, metadata = read_export(source)
    replace(metadata, raw=False, settings=replace(metadata.settings, **settings)).write_into(model)
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def plain(exported):
    return exported("relation_detr", "free")


def test_it_detects_what_the_weights_do_on_photos_of_every_shape(plain, weights, photos):
    assert_same_detections(detr.load(plain), detr.load(weights()), photos, batch_size=4)


def test_so_does_the_model_of_auto(exported, weights, photos):
    assert_same_detections(detr.load(exported("auto", "free", "raw")), detr.load(weights("auto")), photos)


@pytest.mark.parametrize("overrides", slow({"model.masks": True}, {"model.queries": 150}))
def test_so_does_one_with_masks_or_with_more_queries_than_a_thin_photo_has_tokens(
    tmp_path, photos, overrides
):
    save_weights(lively_model("auto", overrides), weights := tmp_path / "m.safetensors")
    runner, original = detr.load(detr.export(weights, tmp_path / "m.onnx")), detr.load(weights)
    assert_same_detections(runner, original, photos)
    if "model.masks" in overrides:
        found, expected = (each.predict(photos / "1.png", threshold=0).masks for each in (runner, original))
        assert (found != expected).mean() < 1e-3


def test_so_do_tiles_with_a_pass_over_the_whole_picture(plain, weights, photos, tmp_path):
    save_weights(load_model(weights()).with_settings(tiling=Tiling(64)), tiled := tmp_path / "m.safetensors")
    file = with_settings(plain, tmp_path / "m.onnx", tiling=Tiling(64))
    assert_same_detections(detr.load(file), detr.load(tiled), photos)


def test_it_has_the_documented_inputs_and_needs_no_padding(plain):
    session = onnxruntime.InferenceSession(plain)
    assert [(each.name, each.shape) for each in (*session.get_inputs(), *session.get_outputs())] == [
        ("images", [1, 3, "height", "width"]),
        ("sizes", [1, 2]),
        ("scores", [1, 36]),
        ("labels", [1, 36]),
        ("boxes", [1, 36, 4]),
    ]
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["relation_detr"])
    steps = metadata["preprocessing"]
    assert (metadata["format_version"], steps["size"], steps["stretch"]) == (3, None, False)
    images = np.random.default_rng(0).normal(size=(1, 3, 101, 64)).astype(np.float32)
    bare, padded = (
        session.run(None, {"images": each, "sizes": np.array([[101, 64]], np.int64)})
        for each in (images, np.pad(images, [(0, 0), (0, 0), (0, 27), (0, 0)]))
    )
    assert all(map(np.array_equal, bare, padded))


def test_the_example_runs_it(plain, photos, capsys):
    assert_the_example_agrees(plain, photos, capsys)


def test_the_example_applies_the_models_nms(exported, photos, tmp_path, capsys):
    source = exported("auto", "free", "raw")
    file = with_settings(source, tmp_path / "m.onnx", nms=0.3)
    fewer, all_found = (detr.load(each).predict(photos / "1.png", threshold=0) for each in (file, source))
    assert len(fewer) < len(all_found)
    assert_the_example_agrees(file, photos, capsys)


def test_openvino_runs_it(plain, photos):
    assert_same_detections(detr.load(plain, device="openvino"), detr.load(plain, device="cpu"), photos)


def test_it_quantizes_and_still_takes_every_shape(plain, photos, tmp_path):
    result = detr.quantize(plain, photos, int8 := tmp_path / "int8.onnx", max_ap_drop=200)
    assert set(result.blocks.values()) == {"int8"} and result.after.bytes < 0.7 * result.before.bytes
    assert detr.load(int8).settings == detr.load(plain).settings
    with pytest.raises(detr.InputError, match=naming("batch_size", "--dynamic")):
        detr.calibration_loader(plain, photos, form="named", batch_size=2)


def test_a_fixed_size_has_room_for_every_photo_at_the_models_own_scale(exported, weights, photos, capsys):
    file = exported("detr", "free", "portable")
    steps, own = (detr.load(each).settings.preprocessing for each in (file, weights("detr")))
    assert steps.size == (128, 128)
    assert [steps.resized(*size) for size in PHOTO_SIZES] == [own.resized(*size) for size in PHOTO_SIZES]
    assert json.loads(onnx.load(file).metadata_props[0].value)["own_scale"]
    assert_predicts_as_pytorch(file, weights("detr"), photos)
    assert_the_example_agrees(file, photos, capsys)


@pytest.mark.parametrize(
    ("keep_aspect", "sizes"),
    [
        (False, [(64, 64), (80, 40), (24, 96)]),
        pytest.param(True, [(80, 80), (80, 40), (24, 96)], marks=pytest.mark.slow),
    ],
)
def test_a_given_size_only_shrinks_what_does_not_fit_unless_it_is_to_be_filled(
    weights, tmp_path, keep_aspect, sizes
):
    file = detr.export(weights("detr"), tmp_path / "m.onnx", size=(80, 96), keep_aspect=keep_aspect)
    steps = detr.load(file).settings.preprocessing
    assert [steps.resized(*size) for size in ((10, 10), (200, 100), (10, 40))] == sizes


@pytest.mark.parametrize(
    ("tiling", "size"), [(None, (96, 80)), pytest.param(Tiling(32, False), (64, 64), marks=pytest.mark.slow)]
)
def test_data_makes_the_fixed_size_no_larger_than_its_photos_need(weights, tmp_path, tiling, size):
    (folder := tmp_path / "photos").mkdir()
    for height, width in ((60, 40), (40, 50), (50, 50)):
        Image.new("RGB", (width, height), "grey").save(folder / f"{height}.png")
    save_weights(load_model(weights("detr")).with_settings(tiling=tiling), own := tmp_path / "m.safetensors")
    file = detr.export(own, tmp_path / "m.onnx", keep_aspect=True, data=folder)
    assert detr.load(file).settings.preprocessing.size == size
