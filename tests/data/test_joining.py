"""`data.root=[a,b]`, and writing datasets again."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import detr
from detr import InputError
from detr.cli import main
from detr.config import Config, DataConfig, load_config
from detr.data import datasets
from detr.data.datasets import open_dataset
from detr.data.loader import TrainLoader
from detr.data.splitting.pool import Pool
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from tests.data.files import (
    CLEAN,
    coco_document,
    content,
    kinds,
    load,
    picture,
    training_splits,
    write,
    write_coco,
    write_voc,
)
from tests.data.naming import names, warned

FORMATS = ["coco", "yolo", "voc", "label_studio"]


def birds(root, count=10, names=("bird", "Dog")):
    """A table, with one box of each class on each image."""
    for number in range(count):
        picture(root / f"{root.name}{number}.jpg")
    rows = [
        f"{root.name}{n}.jpg,{name},{10 * x},1,{10 * x + 8},9"
        for n in range(count)
        for x, name in enumerate(names)
    ]
    write(root / "boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    return root


@pytest.fixture
def pets(tmp_path):
    write_coco(tmp_path / "pets")
    write_coco(tmp_path / "pets", labels="annotations/instances_val2017.json", images="val2017")
    return tmp_path / "pets"


def joined(*roots, **keys):
    return DataConfig(root=list(map(str, roots)), **keys)


def test_classes_are_joined_by_name_and_each_dataset_is_split_as_alone(tmp_path, pets):
    other = birds(tmp_path / "birds")
    train, val = training_splits(joined(pets, other))
    assert train.classes.names == ("cat", "dog", "bird") and train.classes.ids[:2] == (1, 2)
    alone = training_splits(DataConfig(root=str(other)))
    for split, own in zip((train, val), alone, strict=True):
        assert content(split) == CLEAN | {
            name: [("bird", 0, 1, 8, 8), ("dog", 10, 1, 8, 8)] for name in content(own)
        }
        assert split.unlabelled.tolist() == [[False, False, True]] * 2 + [[True, False, False]] * len(own)


def test_lists_on_the_command_line(tmp_path, pets, messages):
    other = birds(tmp_path / "my birds")
    assert load_config(Config(), [f"data.root=[{pets},{other}]"]).data.roots == [str(pets), str(other)]
    assert main(["data", "check", f"[{pets},{other}]", "--json", str(tmp_path / "check.json")]) == 0
    splits = json.loads((tmp_path / "check.json").read_bytes())["splits"]
    assert (splits["train"]["images"], splits["val"]["images"]) == (10, 4)
    assert any(names(line, other, 10, "train") for line in messages)
    assert any(names(line, other, 2) for line in messages)
    with pytest.raises(InputError, match="nowhere"):
        open_dataset(joined(pets, tmp_path / "nowhere"))


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


@pytest.mark.parametrize("count", [1, 2])
def test_labels_are_read_once_and_divided_once(tmp_path, monkeypatch, count):
    roots = [birds(tmp_path / name) for name in ("owls", "crows")[:count]]
    reads, divisions = calls_of(monkeypatch, datasets, "read_drafts"), calls_of(monkeypatch, Pool, "divide")
    _, val = training_splits(joined(*roots))
    assert (len(reads), len(divisions)) == (count, 1)
    row = {"image_id": val.image_id(0), "name": "bird", "bbox": [0, 1, 8, 8], "score": 1}
    assert detr.evaluate(results=write(tmp_path / "found.json", [row]), data=roots)["images"] == len(val)
    assert (len(reads), len(divisions)) == (2 * count, 2)


def test_an_empty_validation_split_is_made_up_for_by_the_hold_out(tmp_path, pets):
    shutil.rmtree(pets / "val2017")
    write(pets / "annotations/instances_val2017.json", coco_document() | {"images": [], "annotations": []})
    assert [len(side) for side in training_splits(joined(pets, birds(tmp_path / "birds")))] == [10, 2]


def test_a_report_on_results_finds_the_pictures(tmp_path, pets):
    results = write(tmp_path / "found.json", [coco_document()["annotations"][0] | {"score": 1}])
    pages = []
    for _ in range(2):
        detr.evaluate(results=results, data=pets, output=tmp_path / "out")
        pages.append((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
        shutil.rmtree(pets / "val2017", ignore_errors=True)
        shutil.rmtree(pets / "train2017", ignore_errors=True)
    assert pages[0].count("<img") > pages[1].count("<img") > 0  # without them there are no crops


def test_a_file_to_validate_on_stops_the_holding_out(pets):
    train, val = training_splits(joined(*sorted((pets / "annotations").iterdir())))
    assert (content(train), content(val), train.unlabelled) == (CLEAN, CLEAN, None)


def test_a_models_labels_only_train_and_never_on_validation_images(tmp_path, pets):
    other = birds(tmp_path / "birds")
    write(other / "least_sure.csv", "image,doubt,found,source\n")
    shutil.copyfile(pets / "val2017" / "a.jpg", other / "birds3.jpg")
    dataset = open_dataset(joined(pets, other))
    assert (content(dataset.splits["val"]), kinds(dataset)) == (CLEAN, ["withheld_image"])
    assert len(dataset.splits["train"]) == 11 and "birds3" not in content(dataset.splits["train"])


def test_a_class_is_not_scored_where_nobody_looked_for_it(tmp_path, pets):
    roots = [pets, birds(tmp_path / "birds")]
    val = open_dataset(joined(*roots)).split("val")
    rows = [
        {"image_id": val.image_id(image), "name": val.classes.names[label], "bbox": box, "score": 0.5}
        for image, label, box in zip(val.box_images(), val.labels, val.boxes.tolist(), strict=True)
    ]
    stray = {"name": "cat", "bbox": [50, 20, 9, 9], "score": 0.9}
    for image, expected in ((2, 1), (1, 0.5)):
        results = write(tmp_path / "found.json", [*rows, stray | {"image_id": val.image_id(image)}])
        assert detr.evaluate(results=results, data=roots)["per_class"]["cat"]["AP"] == pytest.approx(expected)


@pytest.mark.parametrize("preset", ["basic", "crops", "mosaic"])
def test_batches_know_which_classes_were_not_looked_for(tmp_path, pets, preset):
    config = joined(pets, birds(tmp_path / "birds", 3, ["bird"]), preset=preset, image_size=40, hold_out=0)
    train, _ = training_splits(config)
    options = {
        "batch_size": 1,
        "accumulate": 1,
        "processes": 1,
        "rank": 0,
        "seed": 0,
        "epochs": 4,
        "workers": 0,
    }
    loader = TrainLoader(train, config, Preprocessing(ShortSide(40, 80)), device="cpu", **options)
    for batch in (batch for epoch in range(4) for batch in loader.epoch(epoch)):
        ((targets,), (image,)) = batch.targets, batch.indices
        expected = {2} if image < 2 else {0, 1}
        expected |= {other for label in targets.labels.tolist() for other in ((0, 1) if label == 2 else (2,))}
        assert (
            set(targets.unlabelled) >= expected if preset == "mosaic" else set(targets.unlabelled) == expected
        )


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_reads_back(tmp_path, pets, form):
    document = coco_document()
    picture(pets / "train2017" / "empty one.png")
    document["images"].append({"id": 3, "file_name": "empty one.png"})
    write(pets / "annotations" / "instances_train2017.json", document)
    assert main(["data", "convert", str(pets), "-o", str(tmp_path / "out"), "--format", form]) == 0
    again = load(tmp_path / "out")
    assert (again.problems, content(again.splits["train"])) == ([], CLEAN | {"empty one": []})
    assert list(content(again.splits["val"]).values()) == list(CLEAN.values())
    assert again.splits["val"].picture(0).tobytes() == Image.open(pets / "val2017" / "a.jpg").tobytes()


@given(
    st.sampled_from(FORMATS),
    st.sampled_from(["<b>&amp;", "${x}", "猫: 1", "no", "007", "#1", "a%20b?", "'=1"]),
)
def test_names_stay_text(tmp_path_factory, form, name):
    folder, document = tmp_path_factory.mktemp("names"), coco_document()
    file = "".join(letter for letter in name if letter not in "<>:?") + ".jpg"
    document["categories"][0]["name"], document["images"][0]["file_name"] = name, file
    picture(folder / "in" / "train2017" / file)
    write_coco(folder / "in", document)
    assert main(["data", "convert", str(folder / "in"), "-o", str(folder / "out"), "--format", form]) == 0
    assert sorted(content(load(folder / "out").split("train")).values()) == sorted(
        [[(name, *CLEAN["a"][0][1:]), CLEAN["a"][1]], CLEAN["b"]]
    )


@pytest.mark.parametrize("form", FORMATS)
def test_an_ignored_rotation_and_difficult_boxes(tmp_path, form):
    write_voc(tmp_path / "in", lambda text: text.replace("cat</name><difficult>0", "cat</name><difficult>1"))
    picture(tmp_path / "in" / "JPEGImages" / "b.jpg", orientation=6)
    with warned() as warnings:
        assert (
            main(["data", "convert", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--format", form])
            == 0
        )
    before, after = (load(tmp_path / name).split("train") for name in ("in", "out"))
    assert before.picture(1).tobytes() == after.picture(1).tobytes()
    assert np.allclose(after.boxes[~after.crowd], before.boxes[~before.crowd])
    assert after.crowd.any() != any(names(line, form, 1) for line in warnings)


def test_coco_keeps_which_classes_were_looked_for(tmp_path, pets):
    roots = [pets, birds(tmp_path / "birds")]
    assert main(["data", "convert", f"[{roots[0]},{roots[1]}]", "-o", str(tmp_path / "out")]) == 0
    before, after = open_dataset(joined(*roots)).splits["train"], load(tmp_path / "out").splits["train"]
    assert content(after) == content(before)
    assert np.array_equal(after.with_classes(before.classes).unlabelled, before.unlabelled)


@pytest.mark.parametrize("form", ["voc", "label_studio"])
def test_a_class_that_was_offered_and_never_drawn_counts_as_absent(tmp_path, pets, form):
    document = coco_document()
    document["annotations"] = [each for each in document["annotations"] if each["category_id"] == 1]
    write_coco(tmp_path / "cats", document)
    assert (
        main(["data", "convert", str(tmp_path / "cats"), "-o", str(tmp_path / "out"), "--format", form]) == 0
    )
    for file in (tmp_path / "out").rglob("*.jpg"):
        file.write_bytes(file.read_bytes() + b"0")  # no copy of a validation image
    train, _ = training_splits(joined(pets, tmp_path / "out", hold_out=0))
    assert (len(train), train.unlabelled) == (4, None)


def test_a_dataset_of_negatives_teaches_every_class_as_absent(tmp_path, pets):
    picture(tmp_path / "empty" / "lawn.png")
    write(tmp_path / "empty" / "boxes.csv", "filename,class,xmin,ymin,xmax,ymax\nlawn.png,,,,,")
    train, _ = training_splits(joined(pets, tmp_path / "empty"))
    assert (len(train), train.unlabelled) == (3, None)


def test_a_converted_validation_image_is_withheld_and_a_mere_namesake_is_not(tmp_path, pets):
    (other := tmp_path / "more").mkdir()
    Image.open(pets / "val2017" / "a.jpg").save(other / "a.png")
    Image.open(pets / "val2017" / "b.jpg").point(lambda level: (level + 90) % 256).save(other / "b.png")
    write(other / "boxes.csv", "filename,class,xmin,ymin,xmax,ymax\na.png,cat,1,1,9,9\nb.png,cat,1,1,9,9")
    write(other / "least_sure.csv", "image,doubt,found,source\n")
    dataset = open_dataset(joined(pets, other / "boxes.csv"))
    assert [each.file for each in dataset.problems] == [str(other / "a.png")]
    assert (len(dataset.splits["train"]), len(dataset.splits["val"])) == (3, 2)
