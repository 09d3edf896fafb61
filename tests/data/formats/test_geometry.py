"""Boxes that are not written as four plain numbers, and labels that could be passed over."""

import numpy as np
import pytest
from pycocotools import mask

import detr
from detr import InputError
from tests.data.files import (
    CLEAN,
    HEIGHT,
    WIDTH,
    assert_clean,
    coco_document,
    content,
    kinds,
    load,
    picture,
    write,
    write_coco,
    write_voc,
    write_yolo,
)
from tests.data.naming import Not, names, refused, warned

BAR = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
BAR[10:20, 10:30] = 1


def coco_with(root, change):
    document = coco_document()
    document["annotations"] = [change(entry) for entry in document["annotations"]]
    write_coco(root, document)
    return load(root)


def yolo_with(root, change):
    write(root / "classes.txt", "cat\ndog\n")
    write_yolo(root, lambda text: "".join(change(*line.split()) + "\n" for line in text.splitlines()))
    return load(root)


@pytest.mark.parametrize("bbox", [{}, {"bbox": []}, {"bbox": None}, {"bbox": [0, 0, 0, 0]}])
@pytest.mark.parametrize(
    "segmentation",
    [
        [[10, 10, 20, 10, 20, 15], [25, 12, 30, 20, 25, 20]],
        {"size": [HEIGHT, WIDTH], "counts": mask.encode(BAR)["counts"].decode()},
        {
            "size": [HEIGHT, WIDTH],
            "counts": [10 * HEIGHT + 10, *[10, HEIGHT - 10] * 19, 10, 20 + 50 * HEIGHT],
        },
    ],
    ids=["polygons", "compressed", "runs"],
)
def test_a_segmentation_stands_in_for_a_box(tmp_path, segmentation, bbox):
    outlined = {"image_id": 1, "category_id": 1, "segmentation": segmentation, **bbox}
    assert_clean(coco_with(tmp_path, lambda entry: outlined if entry["id"] == 1 else entry))


def test_cvat_rotations_in_coco_and_voc(tmp_path):
    turned = {"attributes": {"occluded": False, "rotation": 90.0}}
    as_coco = coco_with(tmp_path / "coco", lambda entry: entry | turned if entry["id"] == 1 else entry)
    attribute = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    write_voc(tmp_path / "voc", lambda text: text.replace("<name>cat</name>", f"<name>cat</name>{attribute}"))
    for dataset in (as_coco, load(tmp_path / "voc")):
        assert content(dataset.splits["train"])["a"] == [("cat", 15, 5, 10, 20), CLEAN["a"][1]]


def test_fractions_in_a_coco_file_are_refused(tmp_path):
    with refused("instances_train2017.json", "bbox", Not("x1, y1, x2, y2")):
        coco_with(tmp_path, lambda entry: entry | {"bbox": [0.125, 0.25, 0.25, 0.25]})


@pytest.mark.parametrize("count", [3, 12])
def test_corners_in_a_coco_file_are_named(tmp_path, count):
    corners = [{"image_id": 1, "category_id": 1, "bbox": [40 + n, 20, 60 + n, 35]} for n in range(count)]
    write_coco(tmp_path, coco_document() | {"annotations": corners})
    if count == 12:
        with refused("instances_train2017.json", "bbox", "x1, y1, x2, y2"):
            load(tmp_path)
    else:
        problem = load(tmp_path).problems[0]
        assert problem.kind == "guessed_columns" and names(problem, "x1, y1, x2, y2")


def test_rounding_at_the_border_is_clipped_without_a_word(tmp_path):
    assert_clean(coco_with(tmp_path, lambda e: e | {"bbox": [-0.5, -1, 40.5, 21]} if e["id"] == 3 else e))


@pytest.mark.parametrize("points", ["{x} {y} 2 {x} {y} 1", "{x} {y} 2 0 0 0 {x} {y} 2"])
def test_keypoints_are_no_polygon(tmp_path, points):
    assert_clean(yolo_with(tmp_path, lambda c, x, y, w, h: f"{c} {x} {y} {w} {h} {points.format(x=x, y=y)}"))


def test_keypoints_without_visibility_are_named(tmp_path):
    dataset = yolo_with(tmp_path, lambda c, x, y, w, h: f"{c} {x} {y} {w} {h}" + f" {x} {y}" * 3)
    assert dataset.problems[0].kind == "guessed_columns" and names(dataset.problems[0], "kpt_shape")
    assert content(dataset.splits["train"]) != CLEAN  # they are read as polygons


@pytest.mark.parametrize("row", ["{0} 0.95 {1} {2} {3} {4}", "{0} {1} {2} {3} {4} 0.95"])
def test_a_confidence_is_dropped_with_a_note(tmp_path, row):
    dataset = yolo_with(tmp_path, row.format)
    assert (content(dataset.splits["train"]), kinds(dataset)) == (CLEAN, ["guessed_columns"])


def test_a_confidence_that_could_be_a_coordinate_is_at_least_named(tmp_path):
    dataset = yolo_with(tmp_path, lambda *_: "0 0.61 0.5 0.5 0.4 0.25")
    assert dataset.problems[0].kind == "guessed_columns"
    assert content(dataset.splits["train"])["b"] == [("cat", 28.8, 12, 40, 16)]  # without the last number


def test_cvat_yolo_labels_find_images_put_beside_them(tmp_path):
    write_yolo(tmp_path, labels="obj_train_data", images="images")
    write(tmp_path / "train.txt", "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg\n")
    write(tmp_path / "obj.names", "cat\ndog\n")
    assert_clean(load(tmp_path))


def test_labels_that_fit_no_image_or_two_are_named(tmp_path):
    picture(tmp_path / "images/train/a.png")
    write(tmp_path / "labels/train/gone.txt", "0 0.5 0.5 0.1 0.1\n")
    assert kinds(yolo_with(tmp_path, lambda *row: " ".join(row))) == ["orphan_labels", "shared_labels"]


@pytest.mark.parametrize("text", ["", "{", '{"info": {"year": 20'])
def test_a_broken_validation_file_is_never_passed_over(tmp_path, text):
    write_coco(tmp_path, labels="train.json", images=".")
    write(tmp_path / "val.json", text)
    with pytest.raises(InputError, match=r"val\.json"):
        load(tmp_path)


def test_lvis_is_found_and_scored_only_where_a_class_was_looked_for(tmp_path):
    document = coco_document()
    for image in document["images"]:
        name = image.pop("file_name")
        picture(tmp_path / "train2017" / name)
        image |= {"coco_url": f"http://x.invalid/train2017/{name}", "neg_category_ids": []}
    rows = [entry | {"score": 0.8} for entry in document["annotations"]]
    results = write(tmp_path / "found.json", [*rows, rows[0] | {"image_id": 2, "score": 0.9}])
    write(tmp_path / "lvis_v1_val.json", document)
    assert_clean(load(tmp_path), "val")
    assert detr.evaluate(results=results, data=tmp_path)["AP"] == pytest.approx(1)
    document["images"][1]["neg_category_ids"] = [1]
    write(tmp_path / "lvis_v1_val.json", document)
    assert detr.evaluate(results=results, data=tmp_path)["AP"] == pytest.approx(0.75)


def test_ultralytics_predictions_are_scored(tmp_path):
    for split, stem in (("train", "000006"), ("val", "000007")):
        picture(tmp_path / "images" / split / f"{stem}.png")
        write(tmp_path / "labels" / split / f"{stem}.txt", "0 0.5 0.5 0.5 0.5\n1 0.125 0.25 0.25 0.5\n")
    write(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [bar, dot]\n")
    boxes = [[20, 10, 40, 20], [0, 0, 20, 20]]
    for first in (0, 1):
        rows = [
            {"image_id": 7, "category_id": n, "bbox": box, "score": 0.9} for n, box in enumerate(boxes, first)
        ]
        with warned() as warnings:
            figures = detr.evaluate(results=write(tmp_path / "p.json", rows), data=tmp_path)
        assert figures["AP"] == pytest.approx(1)
        assert [names(line, "p.json", 1) for line in warnings] == [True] * first
