import os
import subprocess
import sys

import pytest

from detr.config import DataConfig
from detr.data.datasets import read_dataset
from detr.data.problems import MEANINGS
from detr.data.synthetic import write_shapes
from detr.media.images import read_image
from tests.data.files import (
    CLEAN,
    assert_clean,
    coco_document,
    content,
    kinds,
    load,
    picture,
    snapshot,
    training_splits,
    write,
    write_coco,
    write_voc,
    write_yolo,
)
from tests.data.naming import Not, names, refused, warned


def splits(root, **keys):
    return training_splits(DataConfig(root=str(root), **keys))


@pytest.mark.parametrize(
    ("name", "classes", "images"),
    [
        ("bccd", 3, {"train": 205, "val": 87, "test": 72}),
        ("chess", 13, {"train": 202, "val": 58, "test": 29}),
        ("coco_sample", 80, {"train": 34, "val": 100}),
        ("formats/roboflow_yolo", 7, {"train": 6, "val": 2}),
        ("formats/label_studio_coco", 8, {"train": 11}),
    ],
)
def test_real_datasets(shared_data, name, classes, images):
    dataset = load(shared_data / name)
    assert {name: len(split) for name, split in dataset.splits.items()} == images
    assert len(dataset.classes) == classes
    assert kinds(dataset) == (["empty_box"] * 2 if name == "bccd" else [])


@pytest.mark.parametrize("exists", [False, True])
def test_coco_is_offered_only_to_someone_who_asked_for_it(tmp_path, exists):
    for name in ("coco", "mine") if exists else ():
        (tmp_path / name).mkdir()
    with refused("detr data download coco", "data.root", "detr demo"):
        load(tmp_path / "coco")
    with refused(tmp_path / "mine", "YOLO" if exists else Not("YOLO"), Not("download")):
        load(tmp_path / "mine")


def test_an_unknown_split_lists_the_splits(shapes_root):
    with refused("test", "train", "val"):
        load(shapes_root).split("test")
    with refused("test", "train", "val"):
        splits(shapes_root, val_split="test")


def test_hold_out_is_the_same_every_time_and_for_evaluation(tmp_path):
    root = write_shapes(tmp_path, train=30, val=0, size=(32, 32))
    train, val = splits(root)
    assert (len(train), len(val)) == (22, 8)
    assert not set(content(train)) & set(content(val))
    assert content(load(root).split("val")) == content(val)
    assert [len(split) for split in splits(root, hold_out=0.1)] == [27, 3]
    assert [len(split) for split in splits(root, hold_out=0)] == [30, 30]

    lone = root / "annotations/instances_train.json"
    assert len(load(lone).split("val")) == 30
    assert content(splits(lone)[1]) == content(val)


def test_augmented_copies_are_held_out_together(tmp_path):
    for source in range(4):
        for copy in range(3):
            picture(tmp_path / f"{source}_jpg.rf.{copy}.jpg")
            write(tmp_path / f"{source}_jpg.rf.{copy}.txt", "0 .5 .5 .2 .2")
    val = splits(tmp_path)[1]
    assert len(val) == 3 and len({name[0] for name in content(val)}) == 1


def test_a_split_folder_is_evaluated_whole(tmp_path):
    write_coco(tmp_path, labels="valid/_annotations.coco.json", images="valid")
    assert content(load(tmp_path / "valid").split("val")) == CLEAN
    with refused("data.train_split"):
        splits(tmp_path / "valid")
    assert [len(split) for split in splits(tmp_path / "valid", train_split="valid")] == [1, 1]


def test_chosen_classes_and_empty_images(tmp_path):
    write_coco(tmp_path)
    write_coco(tmp_path, labels="annotations/instances_val2017.json", images="val2017")
    cats = {"a": CLEAN["a"][:1], "b": []}
    assert [content(split) for split in splits(tmp_path, classes=["cat"])] == [cats, cats]
    train, val = splits(tmp_path, classes=["cat"], keep_empty=False)
    assert (list(content(train)), content(val)) == (["a"], cats)
    assert splits(tmp_path, classes=["dog"])[0].classes.ids == (2,)
    with refused("data.classes", "cats", "cat", Not("dog")):
        splits(tmp_path, classes=["cats"])


def test_faults_are_counted_in_one_summary(tmp_path):
    document = coco_document()
    document["annotations"] += [{"image_id": 1, "category_id": 1, "bbox": [-2, n, 5, 5]} for n in range(30)]
    write_coco(tmp_path, document)
    with warned() as warnings:
        splits(tmp_path)
    (summary,) = warnings
    assert names(summary.splitlines()[1], MEANINGS["clipped_box"], 30) and len(summary.splitlines()) == 3


@pytest.mark.parametrize("make", [write_coco, write_voc])
@pytest.mark.parametrize("kept", [None, 0, 10, 700, 2000])
def test_a_missing_or_cut_image_stops_unless_skipped(tmp_path, make, kept):
    make(tmp_path)
    (path,) = tmp_path.rglob("b.jpg")
    path.unlink() if kept is None else path.write_bytes(path.read_bytes()[:kept])
    with refused("b.jpg", "data.skip_unreadable=true"):
        splits(tmp_path)
    with warned() as warnings:
        assert content(splits(tmp_path, skip_unreadable=True, hold_out=0)[0]) == {"a": CLEAN["a"]}
    assert any(names(line, "train", 1, Not("b.jpg")) for line in warnings)


def test_a_wrong_declared_size_is_named_or_settled(tmp_path):
    write_coco(tmp_path)
    picture(tmp_path / "train2017/b.jpg", (160, 120))
    with refused("b.jpg", "160x120", "80x40", "data.wrong_size=scale_boxes"):
        splits(tmp_path)
    scaled = load(tmp_path, wrong_size="scale_boxes").split("train")
    assert content(scaled) == {"a": CLEAN["a"], "b": [("dog", 0, 0, 80, 60)]}
    assert (scaled.sizes[1].tolist(), scaled.areas[2]) == ([120, 160], 4800)
    assert content(load(tmp_path, wrong_size="keep_boxes").split("train")) == CLEAN


def test_the_declared_size_shows_which_way_a_photo_was_labelled(tmp_path):
    write_coco(tmp_path)
    picture(tmp_path / "train2017/a.jpg", (40, 80), orientation=6)
    picture(tmp_path / "train2017/b.jpg", (80, 40), orientation=6)
    dataset = load(tmp_path)
    assert_clean(dataset)
    split = dataset.split("train")
    assert split.upright.tolist() == [True, False]
    assert [read_image(split.path(i), split.upright[i]).size for i in range(2)] == [(80, 40)] * 2


def test_labels_alone_need_neither_images_nor_sizes(tmp_path):
    document = coco_document()
    del document["images"][0]["width"]
    path = write(tmp_path / "labels.json", document)
    assert content(read_dataset(DataConfig(root=str(path)), labels_of="val").split("val")) == CLEAN


@pytest.mark.parametrize("make", [write_coco, write_voc, write_yolo])
def test_files_are_not_changed_and_any_spelling_of_the_root_works(tmp_path, make, monkeypatch):
    make(tmp_path / "my [data]")
    before = snapshot(tmp_path)
    monkeypatch.chdir(tmp_path / "my [data]")
    for root in (".", "../my [data]/", tmp_path / "my [data]"):
        assert [len(split.boxes) for split in splits(root, hold_out=0)] == [3, 3]
    assert snapshot(tmp_path) == before


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_links_are_followed_but_not_in_a_loop(tmp_path):
    write_voc(tmp_path / "real")
    (tmp_path / "root").mkdir()
    for name in ("Annotations", "JPEGImages"):
        (tmp_path / "root" / name).symlink_to(tmp_path / "real" / name)
    (tmp_path / "root/again").symlink_to(tmp_path / "root")
    assert_clean(load(tmp_path / "root"))


def test_chinese_names_in_an_ascii_locale_and_no_torch(tmp_path):
    write_voc(tmp_path / "data", lambda text: text.replace("cat", "猫"))
    script = (
        "import sys; from detr.cli import main;"
        "codes = [main(['data', *words.split()]) for words in"
        " ('check data --json report.json', 'convert data -o out', 'show out')];"
        "sys.exit(any(codes) or 'torch' in sys.modules)"
    )
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert "猫" in (tmp_path / "report.json").read_text(encoding="utf-8")
    assert load(tmp_path / "out").classes.names == ("dog", "猫")
