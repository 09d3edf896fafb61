"""`train_data=`, `val_data=` and `callbacks=`."""

import runpy

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.utils.data import ConcatDataset, Subset
from torchvision import datasets as vision
from torchvision import tv_tensors
from torchvision.transforms import v2

import detr
from detr import InputError
from detr.cli import main
from detr.config import DataConfig
from detr.data.scored_split import python_split
from tests.data.files import CLEAN, content, write, write_coco, write_voc
from tests.training.runs import ROOT, assert_same_end, config_file, config_for, entries, train

IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 80, 3), dtype=np.uint8))
CORNERS, SIDES = [[10, 10, 30, 20], [40, 5, 70, 35]], [[10, 10, 20, 10], [40, 5, 30, 30]]


class Items(list):
    classes = ("__background__", "cat", "dog")


def read(dataset):
    return python_split(dataset, DataConfig(), "val")


def shapes(root, split, **options):
    return vision.CocoDetection(root / split, root / "annotations" / f"instances_{split}.json", **options)


@pytest.mark.parametrize(
    "item",
    [
        (IMAGE, {"boxes": CORNERS, "labels": ["cat", "dog"]}),
        (np.asarray(IMAGE), np.array(CORNERS), np.array([1, 2])),
        (
            v2.functional.to_image(IMAGE) / 255,
            {"boxes": torch.tensor(CORNERS), "labels": torch.tensor([1, 2])},
        ),
        (
            IMAGE,
            {"boxes": tv_tensors.BoundingBoxes(SIDES, format="XYWH", canvas_size=(40, 80)), "labels": [1, 2]},
        ),
        (IMAGE, [{"bbox": box, "category_id": label} for label, box in enumerate(SIDES, 1)]),
        {"image": IMAGE, "objects": {"bbox": SIDES, "category": [1, 2]}},
        {"image": IMAGE, "boxes": CORNERS, "labels": [1, 2]},
    ],
    ids=["names", "arrays", "tensors", "tv_tensors", "coco", "hugging face", "flat"],
)
def test_every_form_of_item(item):
    split = read(ConcatDataset([Subset(Items([item, (IMAGE, [])]), [1, 0])]))
    assert (split.classes.names, list(content(split).values())) == (("cat", "dog"), [[], CLEAN["a"]])
    assert split.picture(1).tobytes() == IMAGE.tobytes()


def test_joined_parts_bring_their_classes_and_must_number_them_alike():
    first, second = (Items([(IMAGE, CORNERS, labels)]) for labels in ([1, 2], [2, 3]))
    second.classes = (*Items.classes, "elk")
    assert read(ConcatDataset([first, second])).classes.names == ("cat", "dog", "elk")
    second.classes = ("__background__", "dog", "elk", "fox")
    with pytest.raises(InputError, match=r"\b1\b.*cat.*data.*dog"):
        read(ConcatDataset([first, second]))


def test_temperatures_are_stretched():
    kelvin = np.tile(np.linspace(290, 310, 80, dtype=np.float32), (40, 1))
    assert read(Items([(kelvin, CORNERS, [1, 2])])).picture(0).getextrema() == ((0, 255),) * 3


def test_the_datasets_of_torchvision(tmp_path):
    coco = vision.CocoDetection(tmp_path / "train2017", write_coco(tmp_path))
    write_voc(tmp_path / "VOCdevkit" / "VOC2012")
    write(tmp_path / "VOCdevkit/VOC2012/ImageSets/Main/train.txt", "a\nb\n")
    for dataset in (coco, vision.wrap_dataset_for_transforms_v2(coco), vision.VOCDetection(tmp_path)):
        assert list(content(read(dataset)).values()) == list(CLEAN.values())


@pytest.mark.parametrize("by_column", [False, True])
def test_a_hugging_face_dataset(by_column):
    datasets = pytest.importorskip("datasets")
    one = {
        "bbox": datasets.List(datasets.Value("float32")),
        "category": datasets.ClassLabel(names=["cat", "dog", "elk"]),
    }
    if by_column:
        kind, objects = (
            {key: datasets.List(each) for key, each in one.items()},
            {"bbox": SIDES, "category": [0, 1]},
        )
    else:
        kind, objects = datasets.List(one), [{"bbox": box, "category": n} for n, box in enumerate(SIDES)]
    features = datasets.Features({"image": datasets.Image(), "objects": kind})
    split = read(datasets.Dataset.from_dict({"image": [IMAGE], "objects": [objects]}, features))
    assert (split.classes.names, list(content(split).values())) == (("cat", "dog", "elk"), [CLEAN["a"]])


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (iter([]), "has a length and items"),
        ({"train": []}, "Give one split"),
        ([IMAGE], r"data\[0\] is a Image of another form"),
        ([(IMAGE, 3)], r"data\[0\]: .*Each item should be"),
        ([(IMAGE, {"segments": []})], r"data\[0\]: .*no boxes"),
        ([(IMAGE, {"boxes": CORNERS})], "whose class is None"),
        ([(IMAGE, {"boxes": CORNERS, "labels": [1]})], "differ in length"),
        ([(IMAGE, {"boxes": [[0.1, 0.1, 0.4, 0.4]], "labels": [1]})], "look like fractions"),
        ([(torch.linspace(-2, 2, 60).reshape(3, 4, 5), [])], "do not normalise"),
    ],
)
def test_a_bad_dataset_is_refused_with_the_cause(dataset, message):
    with pytest.raises(InputError, match=message):
        read(dataset)


def test_random_transforms_are_refused(few_shapes):
    torch.manual_seed(0)
    flipping = vision.wrap_dataset_for_transforms_v2(
        shapes(few_shapes, "train", transforms=v2.RandomHorizontalFlip())
    )
    with pytest.raises(InputError, match=r"data\.preset"):
        read(flipping)


def test_it_trains_as_the_files_do_under_spawn_and_resumes(tmp_path, few_shapes, capsys):
    expected = train(few_shapes, tmp_path / "files")
    given = {"train_data": shapes(few_shapes, "train"), "val_data": shapes(few_shapes, "val")}
    keys = {"data.workers": 1, "data.start_method": "spawn", "train.max_steps": 3}
    detr.train(config_for("nowhere", tmp_path / "run", keys), **given)
    for command in ("resume", "eval"):
        assert main([command, str(tmp_path / "run")]) == 2
        assert "train_data=dataset" in capsys.readouterr().err
    detr.train(tmp_path / "run", {"train.max_steps": None, "data.workers": 0}, **given)
    assert_same_weights(tmp_path / "run", tmp_path / "files")
    scored = detr.evaluate(expected.last, given["val_data"], output=tmp_path / "report")
    assert scored["per_class"] == detr.evaluate(expected.last, few_shapes)["per_class"]


def assert_same_weights(folder, other):
    first, second = (load_file(each / "last.safetensors") for each in (folder, other))
    assert all(first[name].equal(second[name]) for name in first)


def test_auto_holds_out_from_it(tmp_path, few_shapes, stand_in_weights, capsys):
    keys = {
        "train.output_dir": tmp_path / "run",
        "train.minutes": 0.01,
        "data.image_size": 64,
        "train.trackers": [],
    }
    result = detr.train("auto", keys | stand_in_weights, train_data=shapes(few_shapes, "train"))
    assert "2 of 8 " in capsys.readouterr().out
    assert detr.load(result.best).classes.names == read(shapes(few_shapes, "val")).classes.names


def test_a_dataset_that_cannot_cross_to_a_process(tmp_path, few_shapes):
    data = shapes(few_shapes, "train", transform=lambda image: image)
    keys = {"data.workers": 1, "data.start_method": "spawn"}
    for options in ({}, {"processes": 2}):
        with pytest.raises(InputError, match=r"train_data.*data\.workers=0"):
            detr.train(
                config_for("nowhere", tmp_path / f"run{len(options)}", keys), train_data=data, **options
            )


def test_callbacks_see_what_is_logged_and_change_nothing(tmp_path, few_shapes):
    events, keys = [], {"train.log_every": 3}

    def note(event):
        events.append({"step": event.step, "epoch": event.epoch, **event.metrics})
        assert (event.kind == "evaluation") == ("AP" in event.metrics)
        assert event.kind == "step" or (event.folder / "last.safetensors").exists()

    detr.train(config_for(few_shapes, tmp_path / "watched", keys), callbacks=[note])
    assert events == entries(tmp_path / "watched") and [each["step"] for each in events] == [1, 3, 4, 6, 8, 8]
    train(few_shapes, tmp_path / "alone", keys)
    assert_same_end(tmp_path / "watched", tmp_path / "alone")


@pytest.mark.parametrize("processes", [1, 2])
def test_a_callback_stops_the_run_from_the_calling_process(tmp_path, few_shapes, processes):
    seen = []

    def stop(event):
        seen.append((event.kind, event.step))
        if event.step == 3:
            event.stop()

    config = config_for(
        few_shapes, tmp_path / "run", {"train.log_every": 1, "train.epochs": 4, "train.eval_every": 4}
    )
    result = detr.train(config, callbacks=[stop], processes=processes, val_data=shapes(few_shapes, "val"))
    assert seen == [("step", 1), ("step", 2), ("step", 3), ("evaluation", 3)]
    assert result.steps == 3 and result.best.exists()


def test_an_error_in_a_callback_is_raised_once_the_run_is_saved(tmp_path, few_shapes):
    with pytest.raises(ZeroDivisionError):
        detr.train(config_for(few_shapes, tmp_path / "run"), callbacks=[lambda event: 1 / 0])
    assert entries(tmp_path / "run", "AP")[-1]["step"] == 1
    assert detr.train(tmp_path / "run").steps == 8
    with pytest.raises(InputError, match="callbacks"):
        detr.train(config_for(few_shapes, tmp_path / "other"), callbacks=["print"])


def test_the_optuna_example(tmp_path, few_shapes, monkeypatch):
    optuna = pytest.importorskip("optuna")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(optuna.pruners.MedianPruner, "prune", lambda _, study, trial: trial.number == 1)
    search = runpy.run_path(str(ROOT / "examples" / "optuna_search.py"))["search"]
    whole, pruned = search(config_file(few_shapes, tmp_path / "tiny"), 2, ["train.output_dir=null"]).trials
    assert (list(whole.intermediate_values), whole.value) == ([1, 2], max(whole.intermediate_values.values()))
    assert (list(pruned.intermediate_values), pruned.state.name) == ([1], "PRUNED")
