import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detr.cli import main
from detr.config import DataConfig
from detr.data.datasets import read_dataset
from detr.data.formats import coco
from detr.data.scored_split import open_split
from detr.structures.identity import Lineage
from detr.tasks import SHAPE_TASKS
from tests.data.files import (
    CLEAN,
    assert_clean,
    coco_document,
    content,
    kinds,
    load,
    mask_areas,
    picture,
    write,
    write_coco,
)
from tests.data.naming import refused


def changed(section, change):
    document = coco_document()
    for entry in document[section]:
        change(entry)
    return document


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{split}2017.json", "{split}2017"),
        ("annotations/instances_{split}2017.json", "images/{split}2017"),
        ("{split}/_annotations.coco.json", "{split}"),  # Roboflow
        ("annotations/instances_{Split}.json", "images/{Split}"),  # CVAT
        ("{split}/zhiyuan_objv2_{split}.json", "{split}/patch3"),  # Objects365
        ("export/{split}.json", "export/{split}"),
        ("{split}/labels.json", "{split}/data"),
    ],
)
def test_layouts(tmp_path, labels, images):
    for split in ("train", "valid"):
        words = {"split": split, "Split": split.title()}
        write_coco(tmp_path, labels=labels.format(**words), images=images.format(**words))
    dataset = load(tmp_path)
    assert_clean(dataset, "train", "val")
    assert "valid" in str(dataset.split("valid").path(0).relative_to(tmp_path)).lower()


@pytest.mark.parametrize(
    ("labels", "images"),
    [("result.json", "images"), ("annotations/instances_default.json", "images/default")],
)
def test_exports_without_splits(tmp_path, labels, images):
    write_coco(tmp_path, labels=labels, images=images)
    assert_clean(load(tmp_path))


def test_other_json_files_are_passed_over(tmp_path):
    write_coco(tmp_path)
    write(tmp_path / "annotations/captions_train2017.json", {"images": [], "annotations": []})
    write(tmp_path / "annotations/person_keypoints_train2017.json", coco_document())
    write(tmp_path / "results.json", [{"image_id": 1, "bbox": [0, 0, 1, 1], "score": 1}])
    write(tmp_path / "__MACOSX/._train.json", b'\0"images": [')
    assert_clean(load(tmp_path))


@pytest.mark.parametrize(
    "change",
    [
        lambda entry: entry.update(id=0),
        lambda entry: entry.update(segmentation=[[1, 2, 3.5, 4, 5, 6], [7, 8, 9, 1, 2, 3]]),
        lambda entry: entry.update(segmentation=[[[1, 2], [3, 4]]], note='"segmentation": [[1]]'),
        lambda entry: entry.update(id="same"),
        lambda entry: [entry.pop(key) for key in ("id", "area", "iscrowd")],
        lambda entry: entry.update(area=None, iscrowd=None),
        lambda entry: entry.update(area=0, iscrowd=False),
        lambda entry: entry.update({key: str(value) for key, value in entry.items()}),
        lambda entry: entry.update(bbox=[str(value) for value in entry["bbox"]]),
        lambda entry: entry.update(
            image_id=float(entry["image_id"]), category_id=float(entry["category_id"])
        ),
        lambda entry: entry.update(
            segmentation={"counts": "abc", "size": [40, 80]}, attributes={"occluded": False}
        ),
    ],
)
def test_annotations_as_tools_write_them(tmp_path, change):
    document = changed("annotations", change)
    del document["info"]
    write_coco(tmp_path, document)
    dataset = load(tmp_path)
    assert_clean(dataset)
    assert dataset.split("train").areas.tolist() == [200, 900, 800]
    assert not dataset.split("train").crowd.any()


def test_a_polygon_stands_in_for_a_missing_box(tmp_path):
    def outline(entry):
        x, y, w, h = entry.pop("bbox")
        entry["segmentation"] = [[x, y, x + w, y, x + 1, y + 1], [x, y + h, x + 1, y + h, x + 1, y + 1]]

    write_coco(tmp_path, changed("annotations", outline))
    assert_clean(load(tmp_path))


@pytest.mark.parametrize("ids", [("left", "007"), (2**40, 2**70 + 1), ("1", "2"), (0, -1)])
def test_image_ids_are_kept(tmp_path, ids):
    document = changed("annotations", lambda entry: entry.update(image_id=ids[entry["image_id"] - 1]))
    for image, own in zip(document["images"], ids, strict=True):
        image["id"] = own
    write_coco(tmp_path, document)
    dataset = load(tmp_path)
    assert_clean(dataset)
    assert tuple(map(dataset.split("train").image_id, range(2))) == ids


@pytest.mark.parametrize("ids", [(0, 1), (1, 2), (3, 90), (7, 2)])
def test_category_ids_are_kept(tmp_path, ids):
    document = changed("annotations", lambda entry: entry.update(category_id=ids[entry["category_id"] - 1]))
    document["categories"] = [{"id": ids[0], "name": "cat"}, {"id": ids[1], "name": "dog"}]
    write_coco(tmp_path, document)
    dataset = load(tmp_path)
    assert_clean(dataset)
    assert dict(zip(dataset.classes.names, dataset.classes.ids, strict=True)) == {
        "cat": ids[0],
        "dog": ids[1],
    }


def test_splits_are_joined_by_class_name(tmp_path):
    train = coco_document()
    train["annotations"], train["categories"] = train["annotations"][:1], train["categories"][:1]
    val = changed("annotations", lambda entry: entry.update(category_id=3 - entry["category_id"]))
    val["categories"] = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    write_coco(tmp_path, train)
    write_coco(tmp_path, val, "annotations/instances_val2017.json", "val2017")
    dataset = load(tmp_path)
    assert (dataset.classes.names, dataset.classes.ids) == (("cat", "dog"), (1, 2))
    assert content(dataset.split("val")) == CLEAN
    assert set(kinds(dataset)) == {"renumbered_class"}
    scored = open_split(DataConfig(root=str(tmp_path)), "val", False, Lineage())
    assert (scored.classes.names, scored.classes.ids) == (("cat", "dog"), (2, 1))


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_roboflows_parent_category_is_no_class(tmp_path, parent):
    document = changed("categories", lambda entry: entry.update(supercategory=parent))
    document["categories"].insert(0, {"id": 0, "name": parent, "supercategory": "none"})
    write_coco(tmp_path, document)
    dataset = load(tmp_path)
    assert_clean(dataset)
    assert (dataset.classes.names, dataset.classes.ids) == (("cat", "dog"), (1, 2))


@pytest.mark.parametrize(
    ("box", "kind", "repaired"),
    [
        ([-3, 30, 23, 12], "clipped_box", [(0, 30, 20, 10)]),
        ([30, 20, -20, -10], "swapped_corners", [(10, 10, 20, 10)]),
        ([10, 10, 0, 5], "empty_box", []),
        ([80, 10, 5, 5], "outside_box", []),
        ([math.nan, 1, 2, 3], "invalid_box", []),
        ([1, 1, math.inf, 3], "invalid_box", []),
        ([1, 2, 3], "invalid_box", []),
        ([1, 2, "wide", 3], "invalid_box", []),
        (None, "invalid_box", []),
    ],
)
def test_a_faulty_box_is_repaired_or_dropped_and_named(tmp_path, box, kind, repaired):
    document = coco_document()
    document["annotations"].append(document["annotations"][2] | {"bbox": box})
    labels = write_coco(tmp_path, document)
    dataset = load(tmp_path)
    assert content(dataset.split("train")) == CLEAN | {
        "b": CLEAN["b"] + [("dog", *each) for each in repaired]
    }
    (problem,) = dataset.problems
    assert (problem.kind, problem.file) == (kind, str(labels))
    assert "b.jpg" in problem.detail


def test_a_sound_box_and_its_area_are_not_touched(tmp_path):
    document = coco_document()
    document["annotations"][2].update(bbox=[0.1, 0.7, 79.91, 1 / 3], area=12.345, iscrowd=1)
    write_coco(tmp_path, document)
    split = load(tmp_path).split("train")
    assert (split.boxes[2].tolist(), split.areas[2], split.crowd[2]) == (
        [0.1, 0.7, 79.91, 1 / 3],
        12.345,
        True,
    )


@given(st.lists(st.lists(st.floats(-200, 200) | st.floats(), min_size=4, max_size=4), max_size=8))
def test_every_box_ends_inside_its_image_or_is_reported(tmp_path_factory, boxes):
    # Tiny boxes alone would be refused as fractions.
    document, boxes = coco_document(), [*boxes, [5, 5, 9, 9]]
    document["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": box} for box in boxes]
    path = write(tmp_path_factory.mktemp("boxes") / "labels.json", document)
    dataset = read_dataset(DataConfig(root=str(path)), labels_of="val")
    kept = dataset.split("val").boxes
    assert (kept[:, 2:] > 0).all() and (kept[:, :2] >= -0.02).all()
    assert (kept[:, :2] + kept[:, 2:] <= (80.02, 40.02)).all()
    dropped = [kind for kind in kinds(dataset) if kind in ("invalid_box", "empty_box", "outside_box")]
    assert len(kept) + len(dropped) == len(boxes)


def test_boxes_of_unlisted_images_and_classes_are_named(tmp_path):
    document = coco_document()
    document["annotations"] += [
        {"image_id": 9, "category_id": 1, "bbox": [1, 1, 5, 5]},
        {"image_id": 1, "category_id": 9, "bbox": [1, 1, 5, 5]},
    ]
    write_coco(tmp_path, document)
    dataset = load(tmp_path)
    assert content(dataset.split("train")) == CLEAN
    assert kinds(dataset) == ["orphan_box", "unknown_class"]


def test_annotations_in_any_order(tmp_path):
    document = coco_document()
    document["annotations"].insert(1, document["annotations"].pop())
    write_coco(tmp_path, document)
    assert_clean(load(tmp_path))


@pytest.mark.parametrize(
    "spelling",
    [
        "train2017\\{}.jpg",
        "images/v1/patch8/{}.jpg",
        "C:\\Users\\someone\\Desktop\\{}.jpg",
        "/home/someone/{}.jpg",
        "{}.JPG",
        "{}.png",
        "{}",
        "/data/upload/1/0a1b2c3d-{}.jpg",
        "/data/local-files/?d=my%20photos%5C{}.jpg",
    ],
)
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_file_names_from_elsewhere(tmp_path, spelling, case):
    write_coco(
        tmp_path,
        changed("images", lambda entry: entry.update(file_name=spelling.format(case(entry["file_name"][0])))),
    )
    dataset = load(tmp_path)
    assert dataset.problems == []
    assert {stem.lower(): boxes for stem, boxes in content(dataset.split("train")).items()} == CLEAN


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    write_coco(tmp_path, images="monday")
    picture(tmp_path / "tuesday/a.jpg")
    with refused(tmp_path / "monday/a.jpg", tmp_path / "tuesday/a.jpg"):
        load(tmp_path).split("train")


def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path):
    write_coco(tmp_path)
    write_coco(tmp_path, labels="annotations/instances_val2017.json", images="val2017")
    (tmp_path / "train2017/a.jpg").unlink()
    dataset = load(tmp_path)
    assert kinds(dataset) == ["missing_image"]
    assert content(dataset.split("val")) == CLEAN

    document = coco_document()
    document["images"][0]["file_name"], document["images"][1]["file_name"] = "gone/b.jpg", "here/b.jpg"
    write_coco(tmp_path / "other", document, "labels.json", "here")
    assert kinds(load(tmp_path / "other")) == ["missing_image"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings(tmp_path, encoding):
    document = changed("categories", lambda entry: entry.update(name={1: "猫", 2: "café"}[entry["id"]]))
    text = json.dumps(document, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    write_coco(tmp_path / "数据", text.encode(encoding))
    assert load(tmp_path / "数据").classes.names == ("猫", "café")


def test_a_split_without_labels_loads(tmp_path):
    write_coco(tmp_path)
    document = coco_document()
    del document["annotations"]
    write_coco(tmp_path, document, "annotations/image_info_test-dev2017.json", "test2017")
    split = load(tmp_path).split("test")
    assert (len(split), split.boxes.shape, split.path(0).parent.name) == (2, (0, 4), "test2017")


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        (json.dumps(coco_document())[:-9], [json.JSONDecodeError, "JSON", 1]),
        ('{"images": [' + "[" * 100_000, [RecursionError]),
        ('{"images": [{"file_name": "a.jpg"}]}', [1, '"images"', '"id"']),
        ('{"images": [], "annotations": [{"bbox": []}]}', ["image_id"]),
        ('{"images": [], "annotations": [{"image_id": []}]}', [TypeError, "id"]),
        (" ", ["empty"]),
        ('{"annotations": []}', ["COCO", '"images"', "YOLO"]),
        (changed("images", lambda entry: entry.update(id=1)), [1, "a.jpg", "b.jpg"]),
        (changed("categories", lambda entry: entry.update(id=1)), [1, "cat", "dog"]),
        (
            '{"images": [], "categories": [{"id": 1, "name": "汽车和狗"}]}'.encode("gbk"),
            [UnicodeDecodeError, "UTF-8"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 36 else "",
)
def test_a_broken_file_is_named_with_the_cause(tmp_path, text, facts):
    write_coco(tmp_path, text)
    with refused("instances_train2017.json", *facts):
        load(tmp_path)


def test_a_file_beyond_the_size_limit_is_refused(tmp_path, monkeypatch):
    path = write_coco(tmp_path, json.dumps(coco_document()) + " " * 3 * 2**20)
    monkeypatch.setattr(coco, "MAX_JSON_BYTES", 3 * 2**20)
    with refused(path, 3, "MiB"):
        load(tmp_path)


def test_a_file_of_no_split_is_named(tmp_path):
    write_coco(tmp_path)
    write(tmp_path / "annotations/everything.json", coco_document())
    dataset = load(tmp_path)
    assert (list(dataset.splits), kinds(dataset)) == (["train"], ["unused_labels"])


def test_two_candidates_need_explicit_paths(tmp_path):
    write_coco(tmp_path, labels="train_old.json", images="one")
    write_coco(tmp_path, labels="train_new.json", images="two")
    with refused("train_new.json", "train_old.json", "data.train_annotations"):
        load(tmp_path)
    keys = {"train_annotations": "train_new.json", "train_images": "two"}
    dataset = load(tmp_path, **keys, val_annotations="train_old.json", val_images="one")
    assert_clean(dataset, "train", "val")
    assert [split.path(0).parent.name for split in dataset.splits.values()] == ["two", "one"]
    assert_clean(load(tmp_path / "nowhere", **{key: str(tmp_path / value) for key, value in keys.items()}))


def test_real_labels_equal_their_file(shared_data):
    path = shared_data / "coco_eval" / "instances_val2014_100.json"
    split = read_dataset(DataConfig(root=str(path)), labels_of="val").split("val")
    document = json.loads(path.read_bytes())
    order = {image["id"]: place for place, image in enumerate(document["images"])}
    expected = sorted(document["annotations"], key=lambda entry: order[entry["image_id"]])
    assert len(split) == 100
    assert split.boxes.tolist() == [entry["bbox"] for entry in expected]
    assert split.areas.tolist() == [entry["area"] for entry in expected]
    assert np.take(split.classes.ids, split.labels).tolist() == [entry["category_id"] for entry in expected]


def test_an_overhang_from_rounding_keeps_the_stated_area(tmp_path):
    document = coco_document()
    document["annotations"] = [
        {"image_id": 1, "category_id": 1, "bbox": [left, 0, 32.5, 32], "area": 1040} for left in (48, 60)
    ]
    write_coco(tmp_path, document)
    assert load(tmp_path).split("train").areas.tolist() == [1040, 20 * 32]


@pytest.mark.parametrize(
    ("more", "crowd"),
    [
        ({}, True),
        ({"attributes": {"occluded": False}}, False),
        ({"attributes": {"occluded": False, "is_crowd": True}}, True),
        ({"attributes": {"occluded": False}, "segmentation": [[0, 0, 40, 0, 40, 20, 0, 20]]}, True),
    ],
)
def test_cvats_brush_masks_are_objects_and_crowds_stay_crowds(tmp_path, more, crowd):
    document = coco_document()
    runs = [0, *[20, 20] * 39, 20, 20 + 40 * 40]
    document["annotations"][2] |= {"iscrowd": 1, "segmentation": {"size": [40, 80], "counts": runs}} | more
    write_coco(tmp_path / "in", document)
    assert main(["data", "convert", str(tmp_path / "in"), "-o", str(tmp_path / "out")]) == 0
    for root in (tmp_path / "in", tmp_path / "out"):
        assert load(root).split("train").crowd.tolist() == [False, False, crowd]
        split = load(root, outlines=True).split("train")
        assert (split.crowd.tolist(), mask_areas(split)) == ([False, False, crowd], [0, 0, 800])


def test_no_real_outline_is_taken_for_a_bad_one(shared_data):
    path = shared_data / "coco_eval" / "instances_val2014_100.json"
    dataset = read_dataset(DataConfig(root=str(path)), labels_of="val", tasks=SHAPE_TASKS)
    assert dataset.problems == [] and dataset.split("val").annotations.by_task["masks"].counts.all()


def test_two_entries_that_disagree_about_one_file_are_left_out(tmp_path):
    document = coco_document()
    document["images"].append(document["images"][1] | {"id": 3})
    write_coco(tmp_path, document)
    dataset = load(tmp_path)
    assert (content(dataset.split("train")), kinds(dataset)) == ({"a": CLEAN["a"]}, ["repeated_image"])
