"""`detr data convert` writes what is read back."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detr.cli import main
from tests.data.files import (
    CLEAN,
    HEIGHT,
    WIDTH,
    coco_document,
    content,
    load,
    masks,
    picture,
    write,
    write_coco,
)
from tests.data.formats.test_labelling_tools import cvat, dataset

FORMATS = ["coco", "yolo", "voc", "label_studio"]
STEMS = [
    "a",
    "A",
    "a.png",
    "a.xml",
    "a 1",
    "a_1",
    "a%201",
    " a ",
    "#1",
    ".a",
    "labels",
    "classes",
    "val",
    "café",
    "cafe\u0301",
]
STEMS += ["0a1b2c3d-a", "猫", "a&b;", "1", "x" * 240] + ["b\\a", "a?d=b", 'a:"b"', "a\nb"] * (os.name != "nt")
NAMES = [
    "<b>&amp;",
    "猫: 1",
    "no",
    "null",
    "007",
    "1",
    "#1",
    "a,b;",
    '"a"',
    "Cat",
    "cat",
    "🐈",
    "_background_",
    "a\\b",
    "long " * 40 + "x",
]


def convert(source, output, form, *more):
    return main(["data", "convert", str(source), "-o", str(output), "--format", form, *more])


def seeded_dataset(root, seed):
    """Boxes, polygons with corners on the image's edge, and objects of two parts."""
    rng = np.random.default_rng(seed)
    categories = [{"id": n, "name": NAMES[place]} for n, place in enumerate(rng.permutation(len(NAMES))[:4])]
    for split in ("train", "val", "test")[: rng.integers(1, 4)]:
        images, objects = [], []
        for image, place in enumerate(rng.integers(len(STEMS), size=6)):
            name = f"{image}/{STEMS[place]}{rng.choice(['.png', '.JPG', '.dat'])}"
            picture(root / split / name, format="PNG")
            images.append({"id": image, "file_name": name, "width": WIDTH, "height": HEIGHT})
            for _ in range(rng.integers(3) + (image == 0)):
                parts = [
                    (rng.integers(4, size=(3, 2)) + 4 * np.eye(3, 2, dtype=int)) * (5, 5) + (left, 5)
                    for left in (0, 45)
                ]
                parts = parts[: rng.integers(1, 3)]
                low, high = np.concatenate(parts).min(0), np.concatenate(parts).max(0)
                polygons = [part.ravel().tolist() for part in parts] * bool(rng.integers(3))
                box = [*low.tolist(), *(high - low).tolist()]
                entry = {"image_id": image, "category_id": int(rng.integers(4)), "bbox": box}
                if not any(entry.items() <= other.items() for other in objects):  # it would count once
                    objects.append(entry | {"segmentation": polygons})
        write(root / f"{split}.json", {"images": images, "annotations": objects, "categories": categories})


def by_picture(split):
    """Each image's bytes, with its objects' classes, boxes and pixels."""
    drawn = [np.packbits(mask).tobytes() for mask in masks(split)]
    objects = list(
        zip(np.take(split.classes.names, split.labels), split.boxes.round(4).tolist(), drawn, strict=True)
    )
    return {split.path(image).read_bytes(): objects[split.rows(image)] for image in range(len(split))}


@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6))
def test_everything_comes_back(tmp_path_factory, form, seed):
    root = tmp_path_factory.mktemp("round")
    seeded_dataset(root / "in", seed)
    assert convert(root / "in", root / "out", form) == 0
    before, after = (load(root / name, outlines=True) for name in ("in", "out"))
    assert {each.kind for each in (*before.problems, *after.problems)} <= {"similar_classes"}
    assert list(after.splits) == list(before.splits)
    for name, split in before.splits.items():
        assert len(split) == 6 and by_picture(after.splits[name]) == by_picture(split)


@pytest.mark.parametrize("form", FORMATS)
def test_only_the_chosen_classes_are_written(tmp_path, form):
    write_coco(tmp_path / "in")
    assert convert(tmp_path / "in", tmp_path / "out", form, "--set", "data.classes=[cat]") == 0
    found = load(tmp_path / "out")
    assert (found.classes.names, content(found.splits["train"])) == (("cat",), {"a": CLEAN["a"][:1], "b": []})


@pytest.mark.parametrize("masks", [True, False])
def test_yolo_rows_are_all_polygons_or_all_boxes(tmp_path, masks):
    seeded_dataset(tmp_path / "in", 0)
    assert convert(tmp_path / "in", tmp_path / "out", "yolo", "--set", f"model.masks={masks}") == 0
    rows = [row for path in (tmp_path / "out").rglob("*.txt") for row in path.read_bytes().splitlines()]
    assert {len(row.split()) > 5 for row in rows} == {masks}


@pytest.mark.parametrize("form", ["yolo", "label_studio"])
def test_an_image_of_a_crowd_does_not_become_an_empty_one(tmp_path, form):
    document = coco_document()
    document["annotations"][2]["iscrowd"] = 1
    write_coco(tmp_path / "in", document)
    assert convert(tmp_path / "in", tmp_path / "out", form) == 0
    assert content(load(tmp_path / "out").splits["train"]) == {"a": CLEAN["a"]}


@pytest.mark.parametrize("form", FORMATS)
def test_a_split_of_another_name_is_kept_or_nothing_is_written(tmp_path, form):
    dataset(tmp_path / "in", {"annotations.xml": cvat(attributes=('subset="Train"', 'subset="Night"'))})
    assert convert(tmp_path / "in", tmp_path / "out", form) == (2 if form == "voc" else 0)
    if form == "voc":
        assert not any((tmp_path / "out").iterdir())
    else:
        assert content(load(tmp_path / "out").splits["Night"]) == {"b": CLEAN["b"]}
