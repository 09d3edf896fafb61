"""Exports of each format version, which every later release must run. They are never written anew."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import detr

RUN = Path(__file__).parents[1] / "fixtures" / "format_1"
EXPORTS = RUN / "exports"
PICTURE = EXPORTS / "picture.png"  # of another shape than the exports' input, so that the resize matters
EXPECTED = json.loads((EXPORTS / "expected.json").read_text(encoding="utf-8"))


def assert_finds(model, expected, *, score_tolerance, pixel_tolerance):
    """In any order, since rounding may swap two detections whose scores are close."""
    found = detr.load(model, device="cpu").predict(PICTURE, threshold=0)
    assert len(found) == len(expected["names"])
    close = (
        (np.array(found.names)[:, None] == expected["names"])
        & (np.abs(found.scores[:, None] - expected["scores"]) <= score_tolerance)
        & (np.abs(found.boxes[:, None] - expected["boxes"]).max(-1) <= pixel_tolerance)
    )
    assert close.any(0).all() and close.any(1).all(), found.to_list()


@pytest.mark.parametrize("name", ["stretch.onnx", "keep-aspect.onnx", "dynamic.onnx"])
def test_a_float_export_gives_the_detections_that_it_gave(name):
    assert_finds(EXPORTS / name, EXPECTED[name], score_tolerance=1e-4, pixel_tolerance=0.01)


def test_the_int8_export_gives_the_detections_that_it_gave():
    # Another CPU may round an activation to the neighbouring level.
    name = "stretch-int8.onnx"
    assert_finds(EXPORTS / name, EXPECTED[name], score_tolerance=5e-3, pixel_tolerance=0.25)


@pytest.mark.parametrize("name", EXPECTED)
def test_an_export_keeps_its_classes_and_thresholds(name):
    predictor = detr.load(EXPORTS / name, device="cpu")
    assert predictor.classes.names == ("circle", "square", "triangle")
    assert list(predictor.classes.ids) == [1, 2, 3]
    assert len(predictor.predict(PICTURE)) == EXPECTED[name]["above_thresholds"]


def test_the_float_export_still_quantizes(tmp_path):
    output = tmp_path / "int8.onnx"
    result = detr.quantize(EXPORTS / "stretch.onnx", RUN / "data", output, max_ap_drop=100)
    assert set(result.blocks.values()) == {"int8"}
    assert output.stat().st_size < 1.02 * (EXPORTS / "stretch-int8.onnx").stat().st_size
    assert_finds(output, EXPECTED["stretch.onnx"], score_tolerance=0.02, pixel_tolerance=1)


def test_an_export_of_format_2_keeps_its_tiles_and_nms():
    folder = RUN.parent / "export_format_2"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert_finds(folder / "tiles.onnx", expected, score_tolerance=1e-4, pixel_tolerance=0.01)


def test_an_export_of_format_3_keeps_its_own_scale():
    folder = RUN.parent / "export_format_3"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert_finds(folder / "own-scale.onnx", expected, score_tolerance=1e-4, pixel_tolerance=0.01)


def test_masks_are_held_to_the_limit_where_the_labels_have_no_outlines(tmp_path):
    result = detr.quantize(
        RUN.parent / "masks" / "raw.onnx", RUN / "data", tmp_path / "q.onnx", max_ap_drop=200
    )
    assert result.before.AP is not None and result.before.by_task["masks"] > 0.5
    losses = (
        result.before.AP - result.after.AP,
        result.before.by_task["masks"] - result.after.by_task["masks"],
    )
    assert result.loss == pytest.approx(100 * max(losses))


@pytest.mark.parametrize("name", ["keep-aspect.onnx", "dynamic.onnx"])
def test_the_other_forms_still_quantize_and_are_written_in_todays_format(tmp_path, name):
    result = detr.quantize(EXPORTS / name, RUN / "data", tmp_path / name, max_ap_drop=100)
    assert set(result.blocks.values()) == {"int8"}
    assert_finds(tmp_path / name, EXPECTED[name], score_tolerance=0.02, pixel_tolerance=1)
    before, after = (
        json.loads(onnx.load(each / name).metadata_props[0].value) for each in (EXPORTS, tmp_path)
    )
    assert after["format_version"] == 3
    assert after["preprocessing"] == before["preprocessing"] | {"antialias": True, "contrast": "fixed"}


@pytest.mark.parametrize("name", ["masks.safetensors", "raw.onnx"])
def test_a_model_with_masks_and_its_raw_export_give_the_masks_that_they_gave(name):
    folder = RUN.parent / "masks"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert_finds(folder / name, expected, score_tolerance=1e-4, pixel_tolerance=0.01)
    areas = detr.load(folder / name, device="cpu").predict(PICTURE, threshold=0).masks.sum((1, 2))
    assert sorted(areas) == pytest.approx(sorted(expected["areas"]), abs=3)
