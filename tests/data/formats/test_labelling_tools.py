"""labelme, CVAT, Label Studio, CSV and metadata.jsonl, and the formats that are only named."""

import base64
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detr import InputError
from detr.cli import main
from detr.data.problems import MEANINGS
from tests.data.files import (
    CLEAN,
    HEIGHT,
    WIDTH,
    assert_clean,
    content,
    kinds,
    load,
    mask_areas,
    picture,
    write,
)
from tests.data.naming import Not, names, refused


def labelme(name, shapes=None):
    rectangles = [
        {"label": label, "points": [[x, y], [x + w, y + h]], "shape_type": "rectangle"}
        for label, x, y, w, h in CLEAN[name]
    ]
    return {
        "shapes": shapes or rectangles,
        "imagePath": f"{name}.jpg",
        "imageHeight": HEIGHT,
        "imageWidth": WIDTH,
    }


def cvat(shapes=None, attributes=("", "")):
    def boxes(name):
        return "".join(
            f'<box label="{label}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>'
            for label, x, y, w, h in CLEAN[name]
        )

    images = (
        f'<image name="{name}.jpg" width="{WIDTH}" height="{HEIGHT}" {more}>{shapes or boxes(name)}</image>'
        for name, more in zip(CLEAN, attributes, strict=True)
    )
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


def region(label, x, y, w, h, **more):
    percents = 100 * np.array([x, y, w, h]) / ([WIDTH, HEIGHT] * 2)
    value = dict(zip(("x", "y", "width", "height"), percents.tolist(), strict=True))
    return {
        "original_width": WIDTH,
        "original_height": HEIGHT,
        "value": {**value, "rectanglelabels": [label], **more},
    }


def tasks(url="{}.jpg"):
    return [
        {"data": {"image": url.format(name)}, "annotations": [{"result": [region(*box) for box in boxes]}]}
        for name, boxes in CLEAN.items()
    ]


def table(
    header="filename,class,xmin,ymin,xmax,ymax", row=lambda n, c, x, y, w, h: (n, c, x, y, x + w, y + h)
):
    rows = [",".join(map(str, row(f"{name}.jpg", *box))) for name, boxes in CLEAN.items() for box in boxes]
    return "\n".join([header, *rows, ""])


def metadata(label=lambda name: name):
    rows = (
        {
            "file_name": f"{name}.jpg",
            "objects": {"bbox": [b[1:] for b in boxes], "categories": [label(b[0]) for b in boxes]},
        }
        for name, boxes in CLEAN.items()
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


FORMATS = {
    "labelme": {f"{name}.json": json.dumps(labelme(name)) for name in CLEAN},
    "cvat": {"annotations.xml": cvat()},
    "label_studio": {"project.json": json.dumps(tasks())},
    "csv": {"boxes.csv": table()},
    "imagefolder": {"metadata.jsonl": metadata()},
}


def dataset(root, files, images="."):
    for name in CLEAN:
        picture(root / images / f"{name}.jpg")
    for name, text in files.items():
        write(root / name, text)
    return root


def boxes_on_a(root, files):
    return content(load(dataset(root, files)).splits["train"])["a"]


@pytest.mark.parametrize("images", [".", "images"])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_found_or_named(tmp_path, name, images):
    root = dataset(tmp_path / "pets", FORMATS[name], images)
    assert_clean(load(root))
    assert_clean(load(root, format=name))
    if name != "labelme":
        assert_clean(load(root / next(iter(FORMATS[name]))))


@pytest.mark.parametrize("name", FORMATS)
def test_folders_are_splits(tmp_path, name):
    for split in ("train", "validation"):
        dataset(tmp_path / split, FORMATS[name])
    found = load(tmp_path)
    assert_clean(found, "train", "val")
    assert found.splits["val"].path(0).parent.name == "validation"


@pytest.mark.parametrize("keep", [0, 0.03, 0.9])
@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_or_cut_off_validation_file_is_named(tmp_path, name, keep):
    dataset(tmp_path / "train", FORMATS[name])
    file, text = next(iter(FORMATS[name].items()))
    dataset(tmp_path / "val", FORMATS[name] | {file: text[: int(keep * len(text))]})
    with pytest.raises(InputError, match=rf"val.{file}"):
        load(tmp_path)


@pytest.mark.parametrize("name", FORMATS)
def test_images_that_no_labels_name_are_counted(tmp_path, name):
    picture(dataset(tmp_path, FORMATS[name]) / "c.jpg")
    found = load(tmp_path)
    assert (kinds(found), content(found.splits["train"])) == (["unlisted_image"], CLEAN)


def test_labelme_shapes(tmp_path):
    shapes = [
        {"label": "backwards", "points": [[30, 20], [10, 10]], "shape_type": "rectangle"},
        {"label": "round", "points": [[20, 20], [23, 24]], "shape_type": "circle"},
        {"label": "parted", "points": [[1, 1], [5, 1], [5, 4]], "group_id": 1},
        {"label": "parted", "points": [[11, 1], [15, 1], [15, 9]], "group_id": 1},
        {"label": "nose", "points": [[3, 3]], "shape_type": "point"},
    ]
    expected = [("backwards", 10, 10, 20, 10), ("round", 15, 15, 10, 10), ("parted", 1, 1, 14, 8)]
    assert boxes_on_a(tmp_path, FORMATS["labelme"] | {"a.json": labelme("a", shapes)}) == expected
    assert kinds(load(tmp_path)) == ["unread_shape"]


def test_cvat_shapes_and_subsets(tmp_path):
    shapes = (
        '<box label="turned" xtl="30" ytl="15" xbr="50" ybr="25" rotation="90"/>'
        '<polygon label="outline" points="1,2;9,2;5,7"/><ellipse label="oval" cx="20" cy="20" rx="4" ry="2"/>'
        '<mask label="blob" rle="0, 12" left="5" top="6" width="4" height="3"/><tag label="sunny"/>'
    )
    expected = [
        ("turned", 35, 10, 10, 20),
        ("outline", 1, 2, 8, 5),
        ("oval", 16, 18, 8, 4),
        ("blob", 5, 6, 4, 3),
    ]
    assert boxes_on_a(tmp_path, {"annotations.xml": cvat(shapes)}) == expected
    write(tmp_path / "annotations.xml", cvat(attributes=('subset="Train"', 'subset="Validation"')))
    splits = load(tmp_path).splits
    assert {name: content(split) for name, split in splits.items()} == {
        "train": {"a": CLEAN["a"]},
        "val": {"b": CLEAN["b"]},
    }


@pytest.mark.parametrize(
    "url",
    ["/data/upload/3/0a1b2c3d-{}.jpg", "/data/local-files/?d=photos%5C{}.jpg", "s3://bucket/{}.jpg?key=1"],
)
def test_label_studio_addresses(tmp_path, url):
    assert_clean(load(dataset(tmp_path, {"project.json": tasks(url)}, "images")))


def test_label_studio_takes_the_latest_human_work(tmp_path):
    a, b = tasks()
    a["annotations"][0]["updated_at"] = "2025-02"
    a["annotations"] += [
        {"result": [region("old", 1, 1, 5, 5)], "updated_at": "2025-01"},
        {"result": [], "updated_at": "2025-03", "was_cancelled": True},
    ]
    b["predictions"] = b.pop("annotations")
    found = load(dataset(tmp_path, {"project.json": [a, b]}))
    assert content(found.splits["train"]) == {"a": CLEAN["a"]}
    assert set(kinds(found)) == {"several_annotations", "unlisted_image"}


def test_label_studio_json_min(tmp_path):
    short = [
        {"image": f"{name}.jpg", "label": [region(*box)["value"] for box in boxes], "annotation_id": 1}
        for name, boxes in CLEAN.items()
    ]
    assert_clean(load(dataset(tmp_path, {"project.json": short})))


@given(st.floats(-360, 360), st.booleans())
def test_a_turned_box_becomes_the_box_around_its_corners(tmp_path_factory, degrees, about_corner):
    if about_corner:  # as Label Studio turns
        a, b = tasks()
        a["annotations"][0]["result"] = [region("cat", 36, 18, 8, 4, rotation=degrees)]
        files, pivot = {"project.json": [a, b]}, (36, 18)
    else:
        shape = f'<box label="cat" xtl="36" ytl="18" xbr="44" ybr="22" rotation="{degrees}"/>'
        files, pivot = {"annotations.xml": cvat(shape)}, (40, 20)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = (np.array([(36, 18), (44, 18), (44, 22), (36, 22)]) - pivot) @ [[cos, sin], [-sin, cos]] + pivot
    ((_, *box),) = boxes_on_a(tmp_path_factory.mktemp("turned"), files)
    assert box == pytest.approx([*corners.min(0), *np.ptp(corners, axis=0)], abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        table(
            "filename,width,height,class,xmin,ymin,xmax,ymax",
            lambda n, c, x, y, w, h: (n, WIDTH, HEIGHT, c, x, y, x + w, y + h),
        ),
        table("Image Name,Label,x,y,width,height", lambda *row: row),
        table(
            "path,label,x_center,y_center,w,h", lambda n, c, x, y, w, h: (n, c, x + w / 2, y + h / 2, w, h)
        ),
        table("image_id,category,bbox", lambda n, c, *box: (n[:-4], c, f'"{list(box)}"')),
        table(
            "ImageID,LabelName,XMin,XMax,YMin,YMax",
            lambda n, c, x, y, w, h: (n[:-4], c, x / WIDTH, (x + w) / WIDTH, y / HEIGHT, (y + h) / HEIGHT),
        ),
        "\ufeffsep=;\r\n"
        + table().replace(",", ";").replace("10;", "10,0;").replace("\n", "\r\n")
        + ";;;;;\r\n",
        table().replace(",", "\t").encode("utf-16"),
    ],
    ids=["tensorflow", "sides", "centres", "kaggle", "open images", "excel", "excel unicode"],
)
def test_tables(tmp_path, text):
    assert_clean(load(dataset(tmp_path, {"boxes.csv": text})))


def test_a_row_without_a_box_is_an_empty_image(tmp_path):
    picture(tmp_path / "c.jpg")
    found = load(dataset(tmp_path, {"boxes.csv": table() + "c.jpg,,,,,\n"}))
    assert (content(found.splits["train"]), found.problems) == (CLEAN | {"c": []}, [])


def test_numbered_classes_take_their_names_from_a_list(tmp_path):
    dataset(tmp_path, {"metadata.jsonl": metadata(["cat", "dog"].index)})
    assert (load(tmp_path).classes.names, set(kinds(load(tmp_path)))) == (("0", "1"), {"unnamed_class"})
    write(tmp_path / "classes.txt", "cat\ndog\n")
    assert_clean(load(tmp_path))


@pytest.mark.parametrize(
    ("file", "text", "facts"),
    [
        ("a.xml", '<annotations><track label="cat"/></annotations>', ["CVAT for video", "CVAT for images"]),
        ("a.json", [{"image": "a.jpg", "annotations": [{"coordinates": {"x": 1}}]}], ["Create ML", "COCO"]),
        ("via.json", {"a.jpg1": {"regions": [{"shape_attributes": {}}]}}, ["VGG Image Annotator", "COCO"]),
        ("a.txt", "Car 0.0 0 -1.5 1 2 30 20 1.5 1.6 3.9 0.6 1.7 46.7 -1.6\n", ["KITTI"]),
        ("train.tfrecord", "\0\1", ["TFRecord"]),
        ("train.parquet", "PAR1", ["train_data"]),
        ("boxes.csv", "", ["empty"]),
        ("boxes.xlsx", "PK", ["CSV", "UTF-8"]),
        ("boxes.csv", "a.jpg,1,2,30,20,cat\n", ["filename,xmin,ymin,xmax,ymax,class"]),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, file, text, facts):
    with refused(file, *facts):
        load(dataset(tmp_path, {file: text}))


def test_a_check_that_finds_no_boxes_fails(tmp_path, capsys):
    dataset(tmp_path, {"annotations.xml": cvat('<points label="nose" points="1,2"/>')})
    assert main(["data", "check", str(tmp_path)]) == 2
    printed = capsys.readouterr()
    assert names(printed.out, MEANINGS["unread_shape"], MEANINGS["empty_split"])
    assert names(printed.err, tmp_path, Not("data.skip_unreadable"))


@pytest.mark.parametrize("naming", ["folder", "file", "annotations"])
def test_one_table_for_two_splits_whose_images_have_the_same_names(tmp_path, naming):
    for folder in ("june", "july"):
        picture(tmp_path / folder / "a.jpg")
    rows = "filename,class,xmin,ymin,xmax,ymax,split\na.jpg,cat,1,1,9,9,train\na.jpg,dog,2,2,8,8,val"
    table = write(tmp_path / "all.csv", rows)
    keys = {"train_images": str(tmp_path / "june"), "val_images": str(tmp_path / "july")}
    if naming == "annotations":
        keys |= {"train_annotations": "all.csv", "val_annotations": "all.csv"}
    train, val = load(table if naming == "file" else tmp_path, **keys).splits.values()
    assert (train.path(0).parent.name, content(train)) == ("june", {"a": [("cat", 1, 1, 8, 8)]})
    assert (val.path(0).parent.name, content(val)) == ("july", {"a": [("dog", 2, 2, 6, 6)]})


def corners(x, y, w, h):
    return [[x, y], [x + w, y], [x + w, y + h], [x, y + h]]


def grouped_files(name):
    """A box around two polygons, all of a cat; a dog in that group; and a cat of its own."""
    parts = [
        ("cat", (9, 9, 32, 12), False, 1),
        ("cat", (10, 10, 10, 10), True, 1),
        ("cat", (30, 10, 10, 10), True, 1),
    ]
    parts += [("dog", (50, 5, 10, 10), False, 1), ("cat", (60, 20, 10, 10), False, None)]
    shapes = []
    for place, (label, (x, y, w, h), is_polygon, group) in enumerate(parts):
        points = corners(x, y, w, h)
        if name == "labelme":
            kind = "polygon" if is_polygon else "rectangle"
            shapes.append({"label": label, "points": points, "shape_type": kind, "group_id": group})
        elif name == "cvat":
            text = ";".join(f"{x},{y}" for x, y in points)
            shape = (
                f'polygon points="{text}"'
                if is_polygon
                else f'box xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"'
            )
            shapes.append(f'<{shape} label="{label}" group_id="{group or 0}"/>')
        else:
            value = {"points": (100 * np.array(points) / (WIDTH, HEIGHT)).tolist(), "polygonlabels": [label]}
            shapes.append(
                ({"value": value} if is_polygon else region(label, x, y, w, h)) | {"id": f"r{place}"}
            )
            if name == "parents" and group and place:
                shapes[-1]["parentID"] = "r0"
            elif place:
                link = {"type": "relation", "from_id": f"r{place}", "to_id": f"r{place - 1}"}
                shapes.append(link | {"labels": [] if group else ["follows"]})
    if name in FORMATS:
        return {"a.json": labelme("a", shapes)} if name == "labelme" else {"a.xml": cvat("".join(shapes))}
    return {"project.json": [{"data": {"image": "a.jpg"}, "annotations": [{"result": shapes}]}]}


@pytest.mark.parametrize("name", ["labelme", "cvat", "parents", "relations"])
def test_shapes_of_one_class_in_a_group_are_one_object(tmp_path, name):
    split = load(dataset(tmp_path, grouped_files(name)), outlines=True).splits["train"]
    assert content(split)["a"] == [("cat", 9, 9, 32, 12), ("dog", 50, 5, 10, 10), ("cat", 60, 20, 10, 10)]
    assert mask_areas(split)[:3] == [200, 0, 0]


def test_labelmes_background_cuts_what_was_drawn_before_it(tmp_path):
    def polygon(label, *box):
        return {"label": label, "points": corners(*box)}

    shapes = [
        polygon("holed", 10, 10, 20, 20),
        polygon("shortened", 40, 10, 20, 20),
        polygon("_background_", 15, 15, 10, 10),
        polygon("_background_", 50, 0, 20, 40) | {"shape_type": "rectangle"},
        polygon("later", 15, 15, 5, 5),
    ]
    found = load(dataset(tmp_path, FORMATS["labelme"] | {"a.json": labelme("a", shapes)}), outlines=True)
    expected = [("holed", 10, 10, 20, 20), ("shortened", 40, 10, 10, 20), ("later", 15, 15, 5, 5)]
    assert (content(found.splits["train"])["a"], found.problems) == (expected, [])
    assert mask_areas(found.splits["train"]) == [300, 200, 25, 0]


def test_a_picture_that_is_only_inside_its_labels(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in CLEAN:
        data = base64.b64encode(picture(tmp_path / f"{name}.jpg").read_bytes()).decode()
        write(tmp_path / "pets" / f"{name}.json", labelme(name) | {"imageData": data})
    found = load(tmp_path / "pets")
    assert_clean(found)
    assert found.splits["train"].path(1).read_bytes() == (tmp_path / "b.jpg").read_bytes()
    assert sorted(path.name for path in (tmp_path / "pets").iterdir()) == ["a.json", "b.json"]


def test_two_cvat_entries_for_one_file_are_not_mixed(tmp_path):
    again = '<image name="b.jpg"><box label="cat" xtl="1" ytl="1" xbr="9" ybr="9"/></image></annotations>'
    found = load(dataset(tmp_path, {"annotations.xml": cvat().replace("</annotations>", again)}))
    assert (content(found.splits["train"]), kinds(found)) == ({"a": CLEAN["a"]}, ["repeated_image"])


@pytest.mark.parametrize(
    "files",
    [{"annotations.xml": cvat().replace(".jpg", "")}, {"project.json": tasks("/data/local-files/?d={}.jpg")}],
)
def test_exports_in_two_folders_may_use_the_same_names(tmp_path, files):
    for name in ("first", "second", "third"):
        dataset(tmp_path / name, files, "images")
    found = load(tmp_path)
    assert (len(set(found.splits["train"].files)), len(found.splits["train"].boxes), found.problems) == (
        6,
        9,
        [],
    )
