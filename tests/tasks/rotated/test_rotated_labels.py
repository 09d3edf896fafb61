"""One rotated box in every format."""

import json
import math

import numpy as np
import pytest

import detr
from detr.structures.quadrilaterals import of_sides
from tests.data.files import picture, write
from tests.tasks.bars import corner_gap, opened, shapes

CORNERS = of_sides([100, 50, 60, 20, 30])
FLAT, FRACTIONS = (" ".join(map(str, each.ravel())) for each in (CORNERS, CORNERS / (200, 100)))
UPRIGHT = [[10, 10], [30, 10], [30, 20], [10, 20]]
IMAGE = {"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}


def voc(body):
    plain = "<bndbox><xmin>10</xmin><ymin>10</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>"
    objects = "".join(f"<object><name>ship</name>{each}</object>" for each in (body, plain))
    return {"a.xml": f"<annotation>{objects}</annotation>"}


def coco(*entries):
    objects = [{"id": n, "image_id": 1, "category_id": 1} | entry for n, entry in enumerate(entries)]
    return {
        "train.json": {"images": [IMAGE], "categories": [{"id": 1, "name": "ship"}], "annotations": objects}
    }


def label_studio(x, y, width, height, rotation):
    value = {"x": x / 2, "y": y, "width": width / 2, "height": height, "rotation": rotation}
    return {"original_width": 200, "original_height": 100, "value": value | {"rectanglelabels": ["ship"]}}


DOTA = f"imagesource:GoogleEarth\ngsd:0.14\n{FLAT} ship 0\n10 10 10 20 30 20 30 10 ship 0"
FORMATS = {
    "yolo": {"a.txt": f"0 {FRACTIONS}\n0 0.05 0.1 0.15 0.1 0.15 0.2 0.05 0.2", "classes.txt": "ship"},
    "dota": {"labelTxt/a.txt": DOTA},
    "roboflow's dota": {"labelTxt/a.txt": DOTA, "data.yaml": "train: images\nnames: [ship]"},
    "rolabelimg": voc(
        f"<robndbox><cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>{math.pi / 6}</angle></robndbox>"
    ),
    "cvat's voc": voc(
        "<bndbox><xmin>70</xmin><ymin>40</ymin><xmax>130</xmax><ymax>60</ymax></bndbox>"
        "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
    ),
    "cvat": {
        "annotations.xml": '<annotations><image name="a.jpg" width="200" height="100">'
        '<box label="ship" xtl="70" ytl="40" xbr="130" ybr="60" rotation="30"/>'
        '<box label="ship" xtl="10" ytl="10" xbr="30" ybr="20"/></image></annotations>'
    },
    "cvat's coco": coco(
        {"bbox": [70, 40, 60, 20], "attributes": {"rotation": 30}}, {"bbox": [10, 10, 20, 10]}
    ),
    "labelme": {
        "a.json": {
            "imagePath": "a.jpg",
            "shapes": [
                {"label": "ship", "shape_type": "rotation", "points": CORNERS.tolist()},
                {"label": "ship", "shape_type": "rectangle", "points": UPRIGHT[::2]},
            ],
        }
    },
    "label studio": {
        "tasks.json": [
            {
                "data": {"image": "a.jpg"},
                "annotations": [
                    {"result": [label_studio(*CORNERS[0], 60, 20, 30), label_studio(10, 10, 20, 10, 0)]}
                ],
            }
        ]
    },
}


def dataset(root, files):
    picture(root / ("images" if "labelTxt/a.txt" in files else "") / "a.jpg", (200, 100))
    for name, content in files.items():
        write(root / name, content)
    return root


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_corners(tmp_path, name):
    found = opened(dataset(tmp_path, FORMATS[name]), "rotated")
    assert found.classes.names == ("ship",) and not found.problems
    assert corner_gap(found.splits["train"].annotations.corners, [CORNERS, UPRIGHT]) < 1e-3
    assert found.splits["train"].boxes[0] == pytest.approx([*CORNERS.min(0), *np.ptp(CORNERS, axis=0)])


@pytest.mark.parametrize("form", ["coco", "yolo", "voc", "label_studio"])
@pytest.mark.parametrize("name", ["yolo", "cvat"])
def test_every_writer_keeps_them(tmp_path, name, form):
    written = detr.convert_data(dataset(tmp_path / "in", FORMATS[name]), tmp_path / "out", format=form)
    assert shapes(written, "rotated", "rotated").corners == pytest.approx(
        np.array([CORNERS, UPRIGHT]), abs=1e-3
    )


def test_a_polygon_gives_its_smallest_rectangle_to_those_who_ask(tmp_path):
    polygon = np.r_[CORNERS[:2], [(CORNERS[1] + 3 * CORNERS.mean(0)) / 4], CORNERS[2:]].ravel().tolist()
    dataset(tmp_path, coco({"segmentation": [polygon]}, {"bbox": [10, 10, 20, 10]}))
    assert not shapes(tmp_path, "rotated").present.any()
    rotated = shapes(tmp_path, "rotated", "rotated")
    assert rotated.corners[0] == pytest.approx(CORNERS, abs=1e-3) and rotated.present.tolist() == [
        True,
        False,
    ]


def test_dotas_difficult_objects_empty_files_and_bad_rows(tmp_path):
    for split, rows in {
        "train": {"a": f"{FLAT} small vehicle 1\n{FLAT} plane", "b": ""},
        "val": {"c": DOTA},
    }.items():
        for stem, text in rows.items():
            picture(tmp_path / split / "images" / f"{stem}.png", (200, 100))
            write(tmp_path / split / "labelTxt" / f"{stem}.txt", text)
    found = opened(tmp_path)
    train = found.splits["train"]
    assert [found.classes.names[label] for label in train.labels] == ["small vehicle", "plane"]
    assert (train.crowd.tolist(), len(train), len(found.splits["val"])) == ([True, False], 2, 1)

    write(tmp_path / "val" / "labelTxt" / "c.txt", f"{DOTA}\n1 2 3 4 ship")
    with pytest.raises(detr.InputError, match=r"c\.txt, line 5"):
        opened(tmp_path)


def test_a_damaged_rotated_box_leaves_its_upright_one(tmp_path):
    entries = [
        {"bbox": [10, 10, 20, 10], "rotated": own}
        for own in ([1, 2], [150, 50, 20, 10, 5], [20, 15, 20, 10, 0])
    ]
    found = opened(dataset(tmp_path, coco(*({"area": 200} | each for each in entries))))
    assert found.splits["train"].labelled("rotated").tolist() == [False, False, True]
    assert [problem.kind for problem in found.problems] == ["bad_angle"] * 2


def test_upright_boxes_count_in_a_split_that_has_no_other(tmp_path):
    turned, upright = {"bbox": [70, 40, 60, 20], "attributes": {"rotation": 30}}, {"bbox": [10, 10, 20, 10]}
    dataset(tmp_path, coco(turned) | {"val.json": coco(upright)["train.json"]})
    assert opened(tmp_path, "rotated").splits["val"].annotations.corners.tolist() == [UPRIGHT]


@pytest.mark.parametrize("form", ["coco", "yolo", "voc", "label_studio"])
def test_an_outline_that_is_nearly_a_rectangle_is_written_as_it_is(tmp_path, form):
    plate = [26, 10, 154, 16, 160, 90, 20, 80]
    written = detr.convert_data(
        dataset(tmp_path / "in", coco({"segmentation": [plate]})), tmp_path / "out", format=form
    )
    objects = opened(written).splits["train"].annotations
    assert objects.by_task["masks"].points[:4].ravel() == pytest.approx(plate)
    assert objects.boxes[0] == pytest.approx([20, 10, 140, 80])


def test_coco_gets_the_one_convention_and_no_outline_for_an_upright_box(tmp_path):
    source = coco({"bbox": [90, 20, 20, 60], "attributes": {"rotation": 10}}, {"bbox": [10, 10, 20, 10]})
    written = detr.convert_data(dataset(tmp_path / "in", source), tmp_path / "out")
    turned, upright = json.loads((written / "annotations" / "instances_train.json").read_bytes())[
        "annotations"
    ]
    assert turned["rotated"] == pytest.approx([100, 50, 60, 20, -80]) and upright["segmentation"] == []


def test_yolos_rows_are_not_taken_for_dotas_wherever_a_look_at_them_ends(tmp_path):
    row = "0 0.1 0.1 0.5 0.2 0.4 0.6 0.05 0.5"
    for padding in range(len(row) + 1):
        dataset(tmp_path, {"a.txt": " " * padding + f"{row}\n" * 40, "classes.txt": "ship"})
        assert opened(tmp_path).classes.names == ("ship",)
