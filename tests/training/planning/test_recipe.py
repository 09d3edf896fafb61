"""What `auto` chooses for made-up datasets and machines."""

import math
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detr.config import load_config
from detr.data.box_sizes import median_boxes
from detr.structures.classes import Classes
from detr.structures.split import Annotations, Split, Strings
from detr.training.planning.auto import (
    Choices,
    Machine,
    choose_flip,
    choose_recipe,
    choose_regularization,
    choose_tile,
    fit_length,
)
from detr.training.planning.auto.timings import Timings
from tests.tiny import tiny_model

LAPTOP = Machine(device="cpu", processes=1, matrix_rate=120e9, fast_precision=None, memory=16e9)
GPU = Machine(device="cuda", processes=1, matrix_rate=20e12, fast_precision="bf16", memory=64e9)


def dataset(images=300, size=(480, 640), box=64, boxes=4):
    sides = np.tile([0, 0, min(box, size[1]), min(box, size[0])], (images * boxes, 1)).astype(float)
    return Split(
        "train",
        Classes(("thing",), (1,)),
        files=Strings(f"{n}.jpg" for n in range(images)),
        ids=Strings(map(str, range(images))),
        numeric_ids=np.ones(images, bool),
        sizes=np.tile(size, (images, 1)),
        upright=np.ones(images, bool),
        offsets=boxes * np.arange(images + 1),
        annotations=Annotations.of_boxes(sides, np.zeros(len(sides), np.int64)),
    )


def recipe(split, own=None, machine=LAPTOP):
    own = own or {}
    choices = Choices(load_config("auto", own), own=[key for key in own if own[key] != "auto"])
    return choose_recipe(choices, split, split.select(np.arange(len(split) // 5 + 1)), machine, None)


def box_at_the_input(split, config):
    return math.sqrt(math.prod(median_boxes(split, config.data.input_scale())["thing"]))


@given(
    images=st.integers(1, 3000),
    size=st.tuples(st.integers(16, 6000), st.integers(16, 6000)),
    box=st.integers(2, 3000),
    boxes=st.integers(1, 40),
    minutes=st.sampled_from([0.5, 15, 600]),
    machine=st.sampled_from([LAPTOP, GPU]),
)
def test_any_dataset_gets_a_plan_that_fits_it(images, size, box, boxes, minutes, machine):
    config = recipe(dataset(images, size, box, boxes), {"train.minutes": minutes}, machine).config
    assert config.model.queries >= boxes and config.model.width == 32 * config.model.heads
    assert math.prod(config.data.resize_rule()(*size)) <= 1500**2
    assert config.data.cache_gb <= machine.memory / 4e9


def test_smaller_objects_get_a_larger_input():
    sizes = [recipe(dataset(box=box)).config.data.image_size for box in (200, 40, 20)]
    assert sizes[0] < sizes[1] < sizes[2]


def test_tiny_objects_in_large_images_are_seen_in_tiles_and_learned_on_crops():
    split = dataset(size=(3000, 4000), box=16)
    config = recipe(split).config
    assert config.data.tile and config.data.crop < config.data.tile
    assert box_at_the_input(split, config) >= 15


def test_a_crop_holds_the_largest_objects():
    split = dataset(box=100)
    config = recipe(split).config
    assert (config.data.crop or math.inf) > box_at_the_input(split, config)


@pytest.mark.parametrize(
    ("epochs", "own", "expected"),
    [
        (20, {}, (0, 0.02, 0)),
        (56, {}, (0.5, 0.063, 0.2)),
        (500, {}, (1, 0.2, 0.4)),
        (500, {"train.weight_decay": 0.01, "model.backbone.context": None}, (1, 0.01, 0)),
        (500, {"data.preset": "hflip"}, (0, 0.02, 0)),
    ],
)
def test_regularization_grows_with_the_passes_over_all_pixels(epochs, own, expected):
    own = own | {"train.epochs": epochs, "data.image_size": 256, "data.crop": 128}  # a quarter of an image
    config = choose_regularization(Choices(load_config("auto", own), own), dataset(size=(512, 512))).config
    assert (
        config.data.distortion,
        config.train.weight_decay,
        config.model.backbone.context_dropout,
    ) == expected


def test_a_crowd_gets_enough_queries_and_detections():
    model = recipe(dataset(boxes=400)).config.model
    assert model.detections >= model.queries >= 500


def test_more_time_never_gives_a_smaller_plan_and_hours_or_a_gpu_train_everything():
    split = dataset(box=24)
    plans = [recipe(split, {"train.minutes": minutes}).config for minutes in (2, 5, 15, 60, 240, 2000)]
    for less, more in pairwise(plans):
        assert less.data.image_size <= more.data.image_size and less.model.width <= more.model.width
    assert plans[2].model.backbone.freeze_context and plans[2].model.backbone.frozen_stride
    for backbone in (plans[-1].model.backbone, recipe(split, machine=GPU).config.model.backbone):
        assert not backbone.freeze_context and not backbone.frozen_stride


@pytest.mark.parametrize(("minutes", "width", "frozen"), [(90, 128, True), (150, 192, False)])
def test_the_vit_stays_frozen_while_its_cached_features_buy_more(minutes, width, frozen):
    split = dataset(images=400, size=(1024, 1024), box=200)
    model = recipe(split, {"data.image_size": 224, "train.minutes": minutes}).config.model
    assert (model.width, model.backbone.freeze_context) == (width, frozen)


@given(
    images=st.integers(20, 3000),
    size=st.sampled_from([(267, 400), (720, 1280), (1080, 1920), (3000, 4000)]),
    box=st.integers(8, 120),
)
def test_more_time_never_shrinks_the_objects_or_takes_the_vit_away(images, size, box):
    split = dataset(images, size, box, boxes=1)
    plans = [recipe(split, {"train.minutes": minutes}).config for minutes in (2, 15, 18, 60, 5000)]
    for less, more in pairwise(plans):
        # Tiles are rounded to 32 pixels after their number is chosen.
        assert box_at_the_input(split, more) >= 0.95 * box_at_the_input(split, less)
        assert more.model.backbone.context or not less.model.backbone.context


def test_crops_hold_the_objects_in_tiles_of_the_users_size():
    split = dataset(size=(3000, 4000), box=16)
    split.boxes[::10, 2:] = 300
    config = recipe(split, {"data.tile": "auto", "data.image_size": 640}).config
    assert config.data.tile == 640 and config.data.crop > 300 and not config.model.backbone.context


@pytest.mark.parametrize("own", [{"data.max_size": 2000}, {"data.resize": "fit"}, {"data.resize": "stretch"}])
def test_the_size_is_chosen_around_the_users_resize(own):
    for box in (28, 40):
        split = dataset(box=box)
        assert box_at_the_input(split, recipe(split, own, GPU).config) == pytest.approx(32, rel=0.05)


def test_tiles_are_chosen_around_the_users_scale():
    split = dataset(size=(3000, 4000), box=16)
    config = recipe(split, {"data.tile_scale": 0.5}).config
    assert config.data.tile and box_at_the_input(split, config) == pytest.approx(8, rel=0.02)


def test_a_deeper_resnet_keeps_its_finest_level():
    assert recipe(dataset(), {"model.backbone.last_stride": 16}).config.model.backbone.maps == 3


@pytest.mark.parametrize("machine", [LAPTOP, GPU])
def test_fine_tuning_chooses_the_queries_and_what_is_frozen_anew(machine):
    frozen = machine is LAPTOP
    source = tiny_model(name="auto", overrides={"model.backbone.freeze_context": not frozen})
    config = load_config("auto")
    config.model, split = source.config, dataset(boxes=200)
    model = choose_recipe(Choices(config, own=()), split, split, machine, source).config.model
    assert model.queries > 200 and model.width == source.config.width
    assert model.backbone.freeze_context == bool(model.backbone.frozen_stride) == frozen


@pytest.mark.parametrize(
    "own",
    [
        {"data.image_size": 224},
        {"data.tile": 256},
        {"data.tile": None},
        {"model.width": 256},
        {"model.queries": 20, "train.batch_size": 16, "data.cache_gb": 0},
        {"train.precision": "fp32", "model.backbone.freeze_context": True},
        {"model.backbone.context": "facebook/dinov2-base"},
    ],
)
@pytest.mark.parametrize("split", [dataset(), dataset(size=(3000, 4000), box=16)])
def test_the_users_keys_win(own, split):
    choices = recipe(split, own, GPU)
    assert load_config(choices.config, own) == choices.config
    assert not [key for key in own if f"{key}=" in "".join(choices.reasons)]


@pytest.mark.parametrize(("box", "tiled"), [(12, True), (200, False)])
def test_any_config_can_have_its_tiles_chosen(box, tiled):
    split = dataset(size=(2000, 3000), box=box)
    config = choose_tile(Choices(load_config("relation_detr", {"data.tile": "auto"}), own=()), split).config
    assert bool(config.data.tile) == tiled and config.data.tile != "auto"
    assert box_at_the_input(split, config) >= 12


class KnownTimes:
    def __init__(self, **times):
        usual = {"step": 0.5, "decoding": 0, "features": 0, "evaluation": 0.2}
        rooms = {"room_for_pictures": math.inf, "room_for_features": math.inf}
        self.times = Timings(coverage=1, **usual | rooms | times)

    def timings(self, train, val, seconds):
        return self.times


def length(trial, images=400, val_images=100, own=None):
    choices = Choices(load_config("auto", own or {}), own=own or {})
    return fit_length(choices, trial, dataset(images), dataset(val_images), spent=10)[0].config


@pytest.mark.parametrize("own", [{}, {"train.eval_every": 1}, {"train.minutes": 60}])
@pytest.mark.parametrize("images", [400, 100_000])
@pytest.mark.parametrize(
    "times",
    [
        {},
        {"features": 0.5},
        {"features": 0.1, "room_for_features": 200},
        {"features": 0.1, "room_for_features": 5500},
    ],
)
def test_the_schedule_fills_the_time_with_evaluations_and_caching_counted(times, images, own):
    trial = KnownTimes(**times)
    config, known = length(trial, images, own=own), trial.times
    images, epochs = config.data.train_limit or images, config.train.epochs
    from_the_cache = max(0, epochs - 1) * min(images, known.room_for_features)
    training = epochs * images / 4 * known.step + (epochs * images - from_the_cache) * known.features
    evaluating = math.ceil(epochs / config.train.eval_every) * 100 * known.evaluation
    assert 0.92 < (10 + training + evaluating) / (60 * config.train.minutes) < 1


def test_an_evaluation_of_very_slow_images_leaves_time_to_train():
    config = length(KnownTimes(evaluation=15), own={"train.minutes": 5})
    assert config.data.val_limit == 2 and config.train.epochs > 3


def test_large_photos_are_validated_on_their_middle_tiles():
    photos = dataset(images=40, size=(3000, 4000))
    photos.boxes[:, :2] = (2000, 1500)
    choices = Choices(load_config("auto", {"data.tile": 1000}), own=["data.tile"])
    data = fit_length(choices, KnownTimes(evaluation=0.6), photos, photos, spent=10)[0].config.data
    assert data.val_tiles == 4 and 0.1 < data.val_limit * 5 * 0.6 / 900 < 0.15


def test_a_dataset_too_large_for_the_time_is_used_in_part():
    config = length(KnownTimes(features=0.5, room_for_features=1000), images=20_000, val_images=5000)
    assert config.data.train_limit * 0.5 + config.data.val_limit * 0.2 < 0.7 * 900
    assert config.train.epochs > 2


def test_a_few_images_are_not_trained_on_without_end():
    assert length(KnownTimes(step=0.01), images=8).train.epochs == 300


@pytest.mark.parametrize(
    ("names", "own", "flips"),
    [
        (["turn_left", "stop"], {}, False),
        (["TurnRight"], {}, False),
        (["Left hand"], {"data.flip": True}, True),
        (["a", "b", "c", "d"], {}, False),
        (["a", "b", "upright piano", "leftovers", "BRIGHT"], {}, True),
    ],
)
def test_images_are_not_mirrored_if_that_would_change_a_class(names, own, flips):
    split = SimpleNamespace(classes=SimpleNamespace(names=tuple(names)))
    assert choose_flip(Choices(load_config("relation_detr", own), own), split).config.data.flip == flips


@pytest.mark.parametrize(
    ("images", "unlabelled", "used"), [(60, 200, [200]), (60, 50_000, range(300, 900)), (3000, 5000, [0])]
)
def test_unlabelled_images_get_a_share_of_the_time_if_the_labelled_ones_leave_any(images, unlabelled, used):
    trial, choices = KnownTimes(step=0.15, features=0.3, labelling=0.06), Choices(load_config("auto"), own=())
    choices, deadline = fit_length(
        choices, trial, dataset(images), dataset(100), spent=10, unlabelled=unlabelled
    )
    config, limit = choices.config, choices.config.data.unlabelled_limit
    assert (unlabelled if limit is None else limit) in used
    assert ("data.unlabelled_limit" in "".join(choices.reasons)) == (limit is not None)
    images = config.data.train_limit or images
    training = config.train.epochs * images / 4 * 0.15 + images * 0.3
    evaluating = math.ceil(config.train.epochs / config.train.eval_every) * 100 * 0.2
    assert 0.92 < (10 + training + evaluating + sum(deadline.labelling)) / 900 < 1
