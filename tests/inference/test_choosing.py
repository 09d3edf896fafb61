"""`detr label --top`, and what `detr data check` says of labels that nobody corrected."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detr
from detr.cli import main
from detr.inference.choosing import varied
from detr.inference.predictor import Predictor
from detr.media.video import writing_video
from tests.data.files import content, load
from tests.inference.blocks import BlockFinder, picture
from tests.serving.served import Held

KINDS = np.eye(4)


def test_each_kind_of_image_is_chosen_before_any_twice_and_the_commonest_first():
    kinds = [0, 1, 1, 1, 1, 2, 2, 3]
    chosen = varied(4, KINDS[kinds])
    assert kinds[chosen[0]] == 1 and {kinds[image] for image in chosen} == {0, 1, 2, 3}


@given(st.integers(0, 99), st.integers(1, 12), st.integers(1, 20))
def test_no_image_is_chosen_twice(seed, images, top):
    rng = np.random.default_rng(seed)
    chosen = varied(top, KINDS[rng.integers(4, size=images)])
    assert len(set(chosen)) == len(chosen) == min(top, images)


@pytest.fixture
def photos(tmp_path):
    """Five of a red block, and a clip that is lime for a second and then white."""
    (folder := tmp_path / "photos").mkdir()
    for number in range(5):
        picture((128, 128), ("red", 8 + number, 8, 100, 100)).save(folder / f"red{number}.png")
    with writing_video(folder / "clip.mp4", 5) as add:
        for colour in ["lime"] * 5 + ["white"] * 5:
            add(picture((128, 128), (colour, 0, 0, 128, 120)))
    return folder


def kinds_in(folder):
    return sorted(
        path.stem.rstrip("0123456789") if "red" in path.stem else path.stem
        for path in folder.glob("images/train/*")
    )


@pytest.mark.parametrize("form", ["coco", "yolo", "voc", "label_studio"])
def test_without_a_model_a_varied_batch_is_written_to_label_from_scratch(
    photos, tmp_path, stand_in_vit, form
):
    out = tmp_path / "out"
    assert (
        main(["label", str(photos), "--top", "3", "-o", str(out), "--format", form, "--classes", "block"])
        == 0
    )
    stems = sorted(path.stem[:11] for path in out.rglob("*") if path.suffix in (".png", ".jpg"))
    assert [stems[:2], stems[2][:3], len(stems)] == [["clip_000000", "clip_000005"], "red", 3]
    assert not (out / "least_sure.csv").exists()


def test_the_most_doubtful_are_chosen_and_predictions_have_scores(photos, tmp_path):
    finder = Predictor(BlockFinder(threshold=0.5))
    out = detr.label(finder, photos, tmp_path / "out", top=2, format="label_studio")
    assert kinds_in(out) == ["clip_000000", "clip_000005"]
    tasks = {
        task["data"]["image"][-10:]: task["predictions"][0]
        for task in json.loads((out / "tasks.json").read_bytes())
    }
    assert [region["score"] for region in tasks["000005.jpg"]["result"]] == [0.9, 0.6]
    assert content(load(out).split("train"))["clip_000000"] == [("lime", 0, 0, 128, 120)]


def test_a_model_or_a_number_is_needed(photos, tmp_path):
    for options in ({}, {"top": 0}):
        with pytest.raises(detr.InputError, match="--top"):
            detr.label(None, photos, tmp_path / "out", **options)


def uncorrected(folder):
    problems = detr.check_data(folder)["problems"]
    return sorted(each["file"][-8:] for each in problems if each["kind"] == "uncorrected_image")


def test_data_check_names_the_images_that_nobody_corrected_in_any_format(photos, tmp_path):
    out = detr.label(Predictor(BlockFinder()), photos / "*.png", tmp_path / "out")
    assert len(uncorrected(out)) == 5

    labels = json.loads((file := out / "annotations" / "instances_train.json").read_bytes())
    labels["annotations"][0]["bbox"][2] += 1
    labels["annotations"][1]["category_id"] = 20
    labels["annotations"].append(labels["annotations"][2] | {"id": 99, "bbox": [1, 1, 5, 5]})
    file.write_text(json.dumps(labels), encoding="utf-8")
    assert uncorrected(out) == ["red3.png", "red4.png"]
    ranking = (file := out / "least_sure.csv").read_text(encoding="utf-8")  # as a German Excel saves it
    file.write_text(re.sub(r"(\d)\.(\d)", r"\1,\2", ranking.replace(",", ";")), encoding="utf-8")
    for form in ("yolo", "voc", "label_studio"):
        assert uncorrected(detr.convert_data(out, tmp_path / form, format=form)) == ["red3.png", "red4.png"]


@pytest.mark.parametrize("form", ["yolo", "label_studio"])
def test_uncorrected_outlines_are_known_where_a_format_drops_their_boxes(photos, tmp_path, form):
    out = detr.label(Predictor(Held(None, masks=True)), photos / "*.png", tmp_path / "out", format=form)
    assert len(uncorrected(out)) == 5


def test_sources_may_follow_options_and_labelled_ones_are_never_written(photos, tmp_path, stand_in_vit):
    known = detr.label(Predictor(BlockFinder()), photos / "*.png", tmp_path / "known")
    assert (
        main(["label", "none", "--top", "9", str(photos), "--data", str(known), "-o", str(tmp_path / "out")])
        == 0
    )
    assert kinds_in(tmp_path / "out") == ["clip_000000", "clip_000005"]
