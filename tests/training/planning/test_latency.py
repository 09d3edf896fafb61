"""`train.latency_ms`: the choices for a made-up machine, and real runs."""

import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import detr
from detr.cli import main
from detr.config import load_config, read_config
from detr.deploy.latency import Latency
from detr.training.planning.auto import Choices, Stopwatch, choose_recipe, make_room_for_boxes
from detr.training.planning.auto.search import largest_within
from detr.weights.file import save_weights
from detr.weights.sources import load_model
from tests.tiny import tiny_model
from tests.training.planning.test_recipe import GPU, LAPTOP, box_at_the_input, dataset
from tests.training.runs import assert_same_end, train_auto

FROM_SCRATCH = {"model.backbone.pretrained": False}


def made_up_latency(config, size):
    model, pixels = config.model, math.prod(config.data.input_scale()(*size))
    per_pixel = (7e-5 if "mobilenet" in model.backbone.name else 5e-4) + 7e-5 * (model.width / 64) ** 2
    vit = 0.7 * pixels / model.backbone.context_patch**2 if model.backbone.context else 0
    return Latency(2 + pixels * per_pixel + 0.2 * model.queries + vit, size)


def planned(split, ms, own=None, machine=LAPTOP):
    own, size = {"train.latency_ms": ms} | (own or {}), tuple(split.sizes[0].tolist())
    choices = Choices(load_config("auto", own), own=own)
    choices = choose_recipe(
        choices, split, split, machine, None, lambda config: made_up_latency(config, size)
    )
    config = make_room_for_boxes(choices, split, split).config
    return config, made_up_latency(config, size).ms


@given(fixed=st.floats(0, 50), step=st.integers(1, 8), limit=st.floats(1, 300))
def test_the_search_meets_the_limit_and_comes_near_it_in_few_tries(fixed, step, limit):
    tries = []

    def ms(amount):
        tries.append(amount)
        return fixed + step * math.ceil(amount / 5 / step)

    found = largest_within(limit, ms, 10, 1000)
    assert len(tries) <= 7
    if found is None:
        assert ms(10) > limit
    else:
        assert min(ms(1000), 0.8 * limit - step) <= ms(found) <= limit


@given(
    size=st.sampled_from([(267, 400), (720, 1280), (1280, 1280), (3000, 4000)]),
    box=st.integers(8, 250),
    ms=st.sampled_from([20, 50, 120, 400, 1000, 10_000]),
    machine=st.sampled_from([LAPTOP, GPU]),
)
def test_any_dataset_gets_a_model_within_the_limit(size, box, ms, machine):
    assert planned(dataset(size=size, box=box), ms, machine=machine)[1] <= ms


def test_time_goes_to_pixels_then_to_width_then_to_a_vit_and_at_last_to_the_usual_model():
    split = dataset(size=(720, 1280), box=48)
    tight, loose, wide, with_vit, free = (planned(split, ms)[0] for ms in (25, 50, 130, 400, 5000))
    assert box_at_the_input(split, tight) < box_at_the_input(split, loose) < box_at_the_input(split, wide)
    assert (loose.model.width, wide.model.width, wide.model.backbone.context) == (64, 96, None)
    assert with_vit.model.backbone.context_patch > free.model.backbone.context_patch
    assert free.model.backbone.name == read_config("auto").model.backbone.name


def test_a_limit_that_no_model_meets_is_refused_with_one_that_works():
    with pytest.raises(detr.InputError, match=r"train\.latency_ms") as refusal:
        planned(dataset(), 1)
    least = int(re.search(r"(\d+) or more", str(refusal.value))[1])
    assert 0.7 * least < planned(dataset(), least)[1] <= least


def test_the_users_keys_stand_and_a_refusal_names_them():
    own = {"data.image_size": 640, "model.width": 128}
    config, _ = planned(dataset(), 300, own)
    assert (config.data.image_size, config.model.width) == (640, 128)
    with pytest.raises(detr.InputError, match=r"data\.image_size, model\.width"):
        planned(dataset(), 50, own)


def test_one_crowded_image_does_not_take_the_time_of_all_others():
    split = dataset(images=3000, boxes=5)
    split.offsets[1:31] = split.offsets[31]
    assert 10 <= planned(split, 50)[0].model.queries <= 30
    assert planned(dataset(boxes=155), 100)[0].model.queries > 155


def test_it_needs_auto():
    with pytest.raises(detr.InputError, match="auto"):
        load_config("relation_detr", {"train.latency_ms": 50})


def test_a_real_run_reports_its_latency_and_resumes_and_is_timed_again(few_shapes, tmp_path, capsys):
    keys = FROM_SCRATCH | {"train.latency_ms": 5000, "model.backbone.context": None}
    run = train_auto(few_shapes, tmp_path / "run", keys | {"train.max_steps": 2}).folder
    assert 0 < float(re.search(r"Latency.* ([\d.]+) ms", (run / "train.log").read_text("utf-8"))[1]) < 5000
    assert train_auto(few_shapes, run, keys | {"train.resume": True}).steps == 10
    assert " exact" not in "".join(capsys.readouterr())
    assert main(["bench", str(run), "--size", "48", "80", "--json", str(tmp_path / "bench.json")]) == 0
    figures = json.loads((tmp_path / "bench.json").read_bytes())
    assert figures["size"] == [48, 80] and figures["latency_ms"] > 0 and figures["predict_ms"] > 0


def test_a_real_refusal_leaves_no_run(few_shapes, tmp_path):
    with pytest.raises(detr.InputError, match=r"train\.latency_ms"):
        train_auto(few_shapes, tmp_path / "run", {"train.latency_ms": 1e-3})
    assert not list(tmp_path.glob("run/*"))


@pytest.mark.parametrize(("ms", "teaches"), [(100, True), (1000, False)])
def test_a_source_that_is_too_slow_becomes_the_teacher(few_shapes, tmp_path, monkeypatch, ms, teaches):
    def latency(self, config):
        return Latency(500 if config.model.backbone.context else 50, (64, 64))

    monkeypatch.setattr(Stopwatch, "_measured", latency)
    save_weights(tiny_model(name="auto"), tmp_path / "slow.safetensors")
    keys = FROM_SCRATCH | {"train.latency_ms": ms, "train.init_from": tmp_path / "slow.safetensors"}
    run = train_auto(few_shapes, tmp_path / "run", keys).folder
    assert (read_config(run / "config.yaml").train.init_mode == "teacher") == teaches
    assert (load_model(run).config.backbone.context is None) == teaches
    detr.train(run / "config.yaml", {"train.output_dir": tmp_path / "again"})
    assert_same_end(run, tmp_path / "again")
