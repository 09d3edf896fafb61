"""What Label Studio writes beyond a list of tasks with one image and one annotation each."""

import numpy as np
import pytest

from tests.data.files import CLEAN, HEIGHT, WIDTH, assert_clean, content, kinds, load, masks, picture, write
from tests.data.formats.test_labelling_tools import corners, dataset, region
from tests.data.naming import refused

OLD = ("old", 1, 1, 5, 5)


def task(data, *result):
    return {"data": data, "annotations": [{"result": list(result)}]}


def short(boxes, **more):
    """A row of JSON-MIN."""
    return {"label": [region(*box)["value"] for box in boxes], "annotator": 1, "annotation_id": 1, **more}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("key", ["updated_at", "created_at", "annotation_id"])
def test_json_min_has_a_row_for_each_annotation(tmp_path, key, order):
    new, old = (9, 2) if key == "annotation_id" else ("2025-03-09T10:00:00Z", "2025-03-02T10:00:00Z")
    rows = [short(CLEAN["a"], image="a.jpg", **{key: new}), short([OLD], image="a.jpg", **{key: old})]
    found = load(dataset(tmp_path, {"export.json": [*rows[::order], short(CLEAN["b"], image="b.jpg")]}))
    assert (content(found.splits["train"]), found.classes.names) == (CLEAN, ("cat", "dog"))


def test_json_min_with_shapes_and_labels_apart(tmp_path):
    rows = []
    for name, boxes in CLEAN.items():
        places = [{key: region(*box)["value"][key] for key in ("x", "y", "width", "height")} for box in boxes]
        labels = [place | {"labels": [box[0]]} for place, box in zip(places, boxes, strict=True)]
        rows.append(short([], image=f"{name}.jpg", bbox=places[::-1]) | {"label": labels})
    assert_clean(load(dataset(tmp_path, {"export.json": rows})))


@pytest.mark.parametrize("suffix", ["", ".json"])
def test_a_storage_has_a_file_for_each_annotation(tmp_path, suffix):
    stored = {9: ("a", [OLD]), 10: ("a", CLEAN["a"]), 11: ("b", CLEAN["b"])}
    files = {
        f"labels/{n}{suffix}": {
            "id": n,
            "result": [region(*box) for box in boxes],
            "task": {"data": {"image": f"{name}.jpg"}},
        }
        for n, (name, boxes) in stored.items()
    }
    found = load(dataset(tmp_path, files))
    assert (content(found.splits["train"]), kinds(found)) == (CLEAN, ["several_annotations"])


def regions_on(key, a, b):
    return [region(*box) | {key: value} for name, value in (("a", a), ("b", b)) for box in CLEAN[name]]


def test_a_task_with_a_list_of_images(tmp_path):
    picture(tmp_path / "c.jpg")
    pages = ["a.jpg", "c.jpg", "b.jpg"]
    found = load(
        dataset(tmp_path, {"export.json": [task({"pages": pages}, *regions_on("item_index", 0, 2))]})
    )
    assert (content(found.splits["train"]), found.problems) == (CLEAN | {"c": []}, [])
    with refused("export.json", "JSON-MIN"):
        load(write(tmp_path / "export.json", [short(CLEAN["a"], pages=pages)]))


def test_a_task_with_two_images_side_by_side(tmp_path):
    data = {"image": "a.jpg", "right": "b.jpg", "thumbnail": "small.jpg"}
    assert_clean(
        load(dataset(tmp_path, {"export.json": [task(data, *regions_on("to_name", "image", "right"))]}))
    )
    write(tmp_path / "export.json", [task(data, *regions_on("to_name", "one", "two"))])
    with refused("export.json", "image", "right", "label_config.xml"):
        load(tmp_path)
    write(
        tmp_path / "label_config.xml",
        '<View><Image name="one" value="$image"/><Image name="two" value="$right"/></View>',
    )
    assert_clean(load(tmp_path))


def test_video_tracks_are_named(tmp_path):
    track = {
        "value": {"labels": ["cat"], "sequence": [{"frame": 1, "x": 1, "y": 1, "width": 9, "height": 9}]}
    }
    with refused("export.json", "detr label"):
        load(write(tmp_path / "export.json", [task({"video": "clip.mp4"}, track)]))


def brush(bitmap):
    """Short runs are written value by value, and long ones as a repeat."""
    values = (bitmap[..., None] * np.array([9, 0, 0, 255])).ravel()
    bits = f"{values.size:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for run in np.split(values, np.flatnonzero(np.diff(values)) + 1):
        spelt = f"000{len(run) - 1:03b}" + f"{run[0]:08b}" * len(run)
        bits += spelt if len(run) < 4 else f"111{len(run) - 1:016b}{run[0]:08b}"
    return np.packbits(list(map(int, bits))).tolist()


def test_a_brush_mask_is_read_and_a_damaged_one_makes_no_negative(tmp_path):
    ring = np.zeros((HEIGHT, WIDTH), bool)
    ring[5:25, 10:50], ring[10:15, 20:30] = True, False
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    export = [
        task({"image": name}, size | {"value": {"format": "rle", "rle": rle, "brushlabels": ["cat"]}})
        for name, rle in (("a.jpg", brush(ring)), ("b.jpg", brush(ring)[:-9]))
    ]
    found = load(dataset(tmp_path, {"export.json": export}), outlines=True)
    assert content(found.splits["train"]) == {"a": [("cat", 10, 5, 40, 20)]}
    assert (masks(found.splits["train"])[0] == ring).all()
    assert kinds(found) == ["emptied_image", "unread_shape"]


@pytest.mark.parametrize("outlines", [False, True])
def test_its_coco_is_about_the_upright_photo_and_the_newest_annotation(tmp_path, outlines):
    picture(tmp_path / "images/a.jpg", (HEIGHT, WIDTH), orientation=6)
    polygon = np.multiply(corners(40, 4, 30, 30), (HEIGHT / WIDTH, WIDTH / HEIGHT))  # by the size as stored
    objects = [
        {"image_id": 0, "bbox": [10, 10, 20, 10], "segmentation": []},
        {"image_id": 0, "bbox": [20, 8, 15, 60], "segmentation": [polygon.ravel().tolist()]},
        {"image_id": 1, "bbox": OLD[1:], "segmentation": []},
    ]
    document = {
        "images": [
            {"id": n, "file_name": "images/a.jpg", "width": HEIGHT, "height": WIDTH} for n in range(2)
        ],
        "categories": [{"id": 0, "name": "cat"}],
        "annotations": [each | {"category_id": 0} for each in objects],
        "info": {"contributor": "Label Studio"},
    }
    found = load(write(tmp_path / "result.json", document).parent, outlines)
    split = found.splits["train"]
    assert (len(split), split.picture(0).size, kinds(found)) == (1, (WIDTH, HEIGHT), ["several_annotations"])
    assert content(split) == {"a": [("cat", 10, 10, 20, 10), ("cat", 40, 4, 30, 30)]}
    assert not outlines or masks(split)[1][4:34, 40:70].all()
