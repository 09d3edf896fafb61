"""`data.unlabelled`: which images are used, what they teach, and that such a run resumes."""

import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from accelerate import PartialState
from PIL import Image

import detr
from detr.config import LossConfig
from detr.data.loader import TrainLoader
from detr.data.synthetic import write_shapes
from detr.data.unlabelled import unlabelled_files, unlabelled_split
from detr.losses import Criterion, total_loss
from detr.media.video import writing_video
from detr.structures.batch import Targets
from detr.structures.predictions import Outputs, Predictions
from detr.training.loop.stopping import Stopping
from detr.training.stepping import self_training, voting
from detr.training.stepping.context_cache import ContextCache
from detr.training.stepping.self_training import SelfTraining
from detr.training.stepping.step import Stepper
from detr.training.stepping.voting import Voters
from detr.weights.file import read_lineage
from tests.data.files import load
from tests.evaluation.cases import make_table
from tests.inference.blocks import BlockFinder, picture
from tests.tiny import lively_model, tiny_config, tiny_model
from tests.training.runs import assert_same_end, checkpoints, train


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("photos"), train=7, val=0, size=(64, 64), seed=5) / "train"


def opened(data, paths, most=None):
    splits = load(data).splits
    files = unlabelled_files(list(map(str, paths)), "stretch")
    return unlabelled_split(files, most, splits["train"], [splits["val"]])


def test_copies_and_bad_files_are_left_out_and_a_video_gives_a_frame_a_second(
    few_shapes, photos, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = shutil.copytree(photos, tmp_path / "all")
    first, second, *_ = sorted((few_shapes / "val").iterdir())
    shutil.copy(first, folder / "renamed.jpg")
    Image.open(second).save(folder / "converted.png")
    shutil.copy(next((few_shapes / "train").iterdir()), folder / "labelled.jpg")
    shutil.copy(next(photos.iterdir()), folder / "twice.jpg")
    for name in ("broken.jpg", "broken.mp4"):
        (folder / name).write_bytes(b"\xff\xd8\xff")
    with writing_video(folder / "clip.mp4", 10) as add:
        for number in range(25):
            add(Image.new("RGB", (96, 64), (10 * number, 200, 0)))

    split = opened(few_shapes, [folder])
    assert sorted(map(tuple, split.sizes.tolist())) == [(64, 64)] * 7 + [(64, 96)] * 3
    reds = [split.picture(image).getpixel((9, 9))[0] for image in np.flatnonzero(split.sizes[:, 1] == 96)]
    assert sorted(reds) == pytest.approx([0, 100, 200], abs=6)
    assert list(opened(few_shapes, [folder], 6).files) == list(split.files)[:6]


def test_other_frames_of_a_validation_clip_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "clips").mkdir()
    for seed, (name, height) in enumerate({"train": 96, "val": 128, "other": 160}.items()):
        patches = np.random.default_rng(seed).integers(256, size=(8, 12, 3), dtype=np.uint8)
        scene = Image.fromarray(patches).resize((240, height), Image.Resampling.BICUBIC)
        frames = [scene.crop((left, 0, left + 160, height)) for left in range(0, 60, 2)]
        with writing_video(tmp_path / "clips" / f"{name}.mp4", 2) as add:
            for frame in frames:
                add(frame)
        if name != "other":  # one frame that lies between those that a video gives
            (folder := tmp_path / "data" / name).mkdir(parents=True)
            frames[11].save(folder / f"{name}.png")
            (folder / f"{name}.txt").write_text("0 0.5 0.5 0.2 0.2")

    split = opened(tmp_path / "data", [tmp_path / "clips"])
    assert sorted(split.sizes[:, 0].tolist()) == [96] * 15 + [160] * 15


@pytest.fixture
def labelled(few_shapes, photos):
    """Each photo has a sure circle on the left, and a doubtful square on the right."""
    split, unlabelled = load(few_shapes).split("train"), opened(few_shapes, [photos])
    rows = [
        row for image in range(7) for row in ((image, 0, 0, 8, 16, 16, 0.9), (image, 1, 32, 32, 32, 16, 0.2))
    ]
    return SelfTraining(
        split, replace(unlabelled, identities=None), np.zeros(7), 1, make_table(rows)
    ).labelled()


def test_model_labelled_images_share_an_epoch_and_their_doubts_move_with_them(labelled):
    config = tiny_config(overrides={"data.preset": "hflip"})
    options = {
        "accumulate": 1,
        "processes": 1,
        "rank": 0,
        "seed": 0,
        "epochs": 9,
        "device": "cpu",
        "workers": 0,
    }
    loader = TrainLoader(
        labelled, config.data, tiny_model().preprocessing, batch_size=2, labelled=8, **options
    )
    batches = [batch for epoch in range(1, 9) for batch in loader.epoch(epoch)]
    drawn = [pair for batch in batches for pair in zip(batch.indices, batch.targets, strict=True)]

    assert len(drawn) == 8 * 8 and len({index for index, _ in drawn}) == 15
    assert all(targets.doubtful is None for index, targets in drawn if index < 8)
    seen = {
        (
            *targets.labels.tolist(),
            *targets.doubtful.labels.tolist(),
            *targets.boxes[:, 0].tolist(),
            *targets.doubtful.boxes[:, 0].tolist(),
        )
        for index, targets in drawn
        if index >= 8
    }
    assert seen == {(0, 1, 0.125, 0.75), (0, 1, 0.875, 0.25)}


def test_a_doubtful_place_is_no_background_for_its_own_class_alone():
    boxes = torch.tensor([[0.2, 0.2, 0.2, 0.2], [0.7, 0.7, 0.2, 0.2], [0.2, 0.7, 0.2, 0.2]])
    logits = torch.zeros(1, 1, 3, 2, requires_grad=True)
    targets = Targets(boxes[:1], torch.tensor([0]), doubtful=Targets(boxes[:2] + 0.01, torch.tensor([0, 1])))
    total_loss(Criterion(LossConfig())(Predictions(Outputs(logits, boxes[None, None])), [targets])).backward()
    assert logits.grad[0, 0].sign().tolist() == [[-1, 1], [1, 0], [1, 1]]


def test_a_class_is_taught_about_as_often_as_its_labels_have_it(few_shapes, photos):
    split, unlabelled = load(few_shapes).split("train"), opened(few_shapes, [photos])
    rows = [(n % 7, 0, 0, 0, 9, 9, 0.35 + n / 1000) for n in range(100)] + [
        (0, 1, 0, 0, 9, 9, s) for s in (0.2, 0.35)
    ]
    taught = SelfTraining(split, unlabelled, np.zeros(7), 1, make_table(rows)).labelled().class_counts()
    new = taught - split.class_counts()
    assert new.tolist() == [pytest.approx(split.class_counts()[0] * 7 / 8, abs=1.5), 1, 0]


@pytest.fixture
def credulous(monkeypatch):
    """An untrained teacher is sure of nothing."""
    monkeypatch.setattr(voting, "_FAINTEST", 0.001)
    monkeypatch.setattr(self_training, "_CONFIDENT", (0.001, 0.5))


def test_cached_features_give_the_labels_of_plain_prediction(few_shapes, photos, credulous, monkeypatch):
    monkeypatch.setattr(voting, "_ZOOMS", ())
    model, state, split = lively_model("auto"), PartialState(cpu=True), load(few_shapes).split("train")
    plain, cached = (SelfTraining(split, opened(few_shapes, [photos]), np.zeros(7)) for _ in "ab")
    plain.label(Voters(model, "auto", True), None, state)
    cached.label(Voters(model, "auto", True), ContextCache(model, cached.images, 1e9, "auto"), state)
    assert len(plain.found) > 10
    assert np.sort(plain.found.scores)[-10:] == pytest.approx(np.sort(cached.found.scores)[-10:], abs=1e-3)


def test_mirrored_and_zoomed_views_vote_for_the_same_places(monkeypatch):
    """A block of 3 pixels vanishes in the smallest view, and so loses a third of its score."""
    finder = BlockFinder()

    def backend(model, precision):
        (own := BlockFinder()).settings = model.settings
        return own

    monkeypatch.setattr(voting, "TorchBackend", backend)
    teacher = Voters(replace(tiny_model(), settings=finder.settings), "auto", may_mirror=True)
    found = teacher(picture((200, 128), ("red", 10, 20, 50, 80), ("lime", 150, 10, 190, 13)), None)
    assert found.scores == pytest.approx([0.9, 0.4])
    assert found.boxes == pytest.approx(np.array([[10, 20, 50, 80], [150, 10, 190, 13]]), abs=0.6)


@pytest.mark.parametrize(
    "name, keys", [("auto", {"data.cache_gb": 0.1, "model.masks": True}), ("relation_detr", {})]
)
def test_a_run_learns_from_them_remembers_them_and_resumes_exactly(
    few_shapes, photos, tmp_path, credulous, name, keys
):
    keys = keys | {"train.epochs": 4, "train.eval_every": 4, "train.labelling_at": [0.25, 0.7]}
    plain = train(few_shapes, tmp_path / "plain", keys, name)
    keys["data.unlabelled"] = photos
    whole = train(few_shapes, tmp_path / "whole", keys, name)
    assert plain.last.read_bytes() != whole.last.read_bytes() and plain.steps == whole.steps == 16
    identities = opened(few_shapes, [photos]).identities
    assert read_lineage(whole.last).trained_on(identities).all()
    assert not read_lineage(plain.last).trained_on(identities).any()

    train(few_shapes, tmp_path / "cut", keys | {"train.max_steps": 4}, name)
    for steps in (7, None):
        detr.train(tmp_path / "cut", {"train.max_steps": steps})
    assert_same_end(tmp_path / "cut", tmp_path / "whole")


def test_two_processes_share_the_labelling(few_shapes, photos, tmp_path):
    from safetensors.torch import load_file

    keys = {"data.unlabelled": photos, "data.cache_gb": 0.1, "train.epochs": 3, "train.eval_every": 3}
    train(few_shapes, tmp_path, keys, "auto", processes=2)
    stored = load_file(checkpoints(tmp_path)[-1])
    assert len(stored["training/self_training/digests"]) == 7 and stored["training/self_training/rounds"] == 1


def test_a_wrong_path_is_refused_before_anything_is_written(few_shapes, tmp_path):
    with pytest.raises(detr.InputError, match=r"data\.unlabelled"):
        train(few_shapes, tmp_path / "run", {"data.unlabelled": tmp_path / "nowhere"})
    assert not (tmp_path / "run").exists()


def test_a_skipped_step_and_a_ctrl_c_while_labelling_lose_nothing(
    few_shapes, photos, tmp_path, credulous, monkeypatch
):
    step, vote = Stepper.__call__, Voters.__call__
    monkeypatch.setattr(Stepper, "__call__", lambda *given: None if 8 <= given[-1] < 12 else step(*given))
    keys = {"data.unlabelled": photos, "train.epochs": 4, "train.eval_every": 4}
    train(few_shapes, tmp_path / "whole", keys)

    with monkeypatch.context() as patch, pytest.raises(detr.RunError, match="step 8"):
        patch.setattr(Voters, "__call__", lambda *given: signal.raise_signal(signal.SIGINT) or vote(*given))
        train(few_shapes, tmp_path / "cut", keys)
    detr.train(tmp_path / "cut")
    assert_same_end(tmp_path / "cut", tmp_path / "whole")


def test_max_minutes_ends_the_labelling(few_shapes, photos, tmp_path, credulous, monkeypatch):
    asked, vote = [], Voters.__call__
    monkeypatch.setattr(Voters, "__call__", lambda *given: asked.append(1) or vote(*given))
    monkeypatch.setattr(Stopping, "out_of_time", property(lambda _: bool(asked)))
    run = train(few_shapes, tmp_path, {"data.unlabelled": photos, "train.epochs": 4})
    assert (len(asked), run.steps) == (1, 8)


def test_the_lineage_has_them_only_once_a_run_can_use_them(few_shapes, photos, tmp_path):
    identities = opened(few_shapes, [photos]).identities
    run = train(few_shapes, tmp_path, {"data.unlabelled": photos, "train.epochs": 1})
    assert not read_lineage(run.last).trained_on(identities).any()
    assert read_lineage(detr.train(tmp_path, {"train.epochs": 3}).last).trained_on(identities).all()
