import json

import pytest
from yaml import YAMLError

from detr.errors import InputError
from tests.data.files import (
    CLEAN,
    assert_clean,
    content,
    kinds,
    load,
    mask_areas,
    picture,
    voc_text,
    write,
    write_coco,
    write_yolo,
)
from tests.data.naming import Not, refused

NAMES = "names: [cat, dog]\n"


def described(root, text=NAMES, change=lambda text: text):
    write_yolo(root, change)
    return write(root / "data.yaml", "train: images/train\n" + text)


@pytest.mark.parametrize(
    ("places", "folder"),
    [
        ("train: images/train\nval: images/val", "{kind}/{split}"),
        ("path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:", "{kind}/{split}"),
        ("path: inner\ntrain: [images/train]\nval: [images/val]", "inner/{kind}/{split}"),
        ("train: ../train/images\nval: ../val/images", "{split}/{kind}"),
        ("train: /Users/someone/pets/train/images\nvalid: /Users/someone/pets/val/images", "{split}/{kind}"),
        ("train: D:\\pets\\images\\train\nval: D:\\pets\\images\\val\\", "{kind}/{split}"),
        ("train: train\nval: val", "{split}"),
        ("train: train\nval: val", "{split}/{kind}"),
        ("train: train.txt\nval: val.txt", "{kind}/{split}"),
        ("", "{split}/{kind}"),
    ],
)
def test_data_yaml(tmp_path, places, folder):
    for split in ("train", "val"):
        images, labels = (folder.format(kind=kind, split=split) for kind in ("images", "labels"))
        write_yolo(tmp_path, labels=labels, images=images)
        if ".txt" in places:
            write(tmp_path / f"{split}.txt", f"./{images}/a.jpg\r\n/elsewhere/{images}/b.jpg")
    path = write(tmp_path / "data.yaml", f"{places}\n{NAMES}")
    for root in (tmp_path, path):
        dataset = load(root)
        assert_clean(dataset, "train", "val")
        assert all("val" in dataset.split("val").path(i).relative_to(tmp_path).parts for i in range(2))
        assert dataset.classes.ids == (0, 1)


def test_label_studio_and_labelimg(tmp_path):
    write_yolo(tmp_path / "studio", labels="labels", images="images")
    write(tmp_path / "studio/classes.txt", "cat\ndog\n")
    write(tmp_path / "studio/notes.json", {"categories": [{"id": 0, "name": "cat"}]})
    write_yolo(tmp_path / "flat", labels=".", images=".")
    write(tmp_path / "flat/classes.txt", "\ufeffcat\r\ndog\r\n\r\n")
    assert_clean(load(tmp_path / "studio"))
    assert_clean(load(tmp_path / "flat"))


def test_darknet(tmp_path):
    for split in ("train", "valid"):
        write_yolo(tmp_path, labels=f"obj_{split}_data", images=f"obj_{split}_data")
        write(tmp_path / f"{split}.txt", "".join(f"data/obj_{split}_data/{name}.jpg\n" for name in CLEAN))
    write(tmp_path / "obj.names", "cat\ndog")
    assert_clean(load(tmp_path), "train", "val")


def test_explicit_folders(tmp_path):
    write_yolo(tmp_path, labels="what/rows", images="where/photos")
    write(tmp_path / "classes.txt", "cat\ndog")
    assert_clean(load(tmp_path, train_annotations="what/rows", train_images="where/photos"))
    with pytest.raises(InputError, match=r"data\.train_images"):
        load(tmp_path, train_annotations="what/rows")


def test_without_names_classes_are_their_numbers(tmp_path):
    write_yolo(tmp_path)
    dataset = load(tmp_path)
    assert (dataset.classes.names, kinds(dataset)) == (("0", "1"), ["unnamed_class"] * 2)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("names:\n  1: dog\n  0: cat", ("cat", "dog")),
        ("nc: 2\nnames:\n- cat\n- dog", ("cat", "dog")),
        ("names:\n\t0:\xa0cafe\u0301\xa0noir\n\t1: dog", ("café noir", "dog")),
        ("names: [no, 010]", ("no", "010")),
        ("names: {'0': 猫, '1': 狗}", ("猫", "狗")),
        ("download: !!python/object/apply:os.getcwd []\nnames: &all [cat, dog]\nsame: *all", ("cat", "dog")),
    ],
)
def test_names(tmp_path, text, names):
    assert load(described(tmp_path, text)).classes.names == names


def polygons(text):
    rows = [[float(field) for field in line.split()] for line in text.splitlines()]
    return "\n".join(f"{c} {x - w / 2} {y} {x} {y - h / 2} {x + w / 2} {y + h / 2}" for c, x, y, w, h in rows)


@pytest.mark.parametrize(
    "change",
    [
        polygons,
        lambda text: text.replace(" ", "\t"),
        lambda text: "\n \n" + text.replace("\n", " \r\n\r\n"),
        lambda text: text.rstrip(),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(".", ","),
        lambda text: text.replace("\n", " 17\n"),
    ],
)
def test_rows_as_tools_write_them(tmp_path, change):
    assert_clean(load(described(tmp_path, change=change)))


def test_keypoints_are_passed_over(tmp_path):
    assert_clean(
        load(
            described(
                tmp_path, NAMES + "kpt_shape: [2, 3]", lambda text: text.replace("\n", " .9 .9 2 0 0 0\n")
            )
        )
    )


@pytest.mark.parametrize(
    ("row", "facts"),
    [
        ("0 40 20 10 10", ["0 40 20 10 10", "pixels"]),
        ("2 .5 .5 .1 .1", [2, 0, 1, Not("2 .5")]),
        ("0 .5 .5 .1", ["0 .5 .5 .1", Not("pixels")]),
        ("0.5 .5 .5 .1 .1", ["0.5 .5 .5 .1 .1", Not("pixels")]),
    ],
)
def test_a_wrong_row_is_refused_with_file_and_line(tmp_path, row, facts):
    with refused("a.txt", 4, *facts):
        load(described(tmp_path, change=lambda text: f"{text}\n{row}"))


def test_images_and_labels_that_lack_each_other(tmp_path):
    path = described(tmp_path)
    picture(tmp_path / "images/train/empty.jpg")
    write(tmp_path / "labels/train/empty.txt", "")
    picture(tmp_path / "images/train/new.jpg")
    dataset = load(path)
    assert content(dataset.split("train")) == {**CLEAN, "empty": [], "new": []}
    assert kinds(dataset) == ["unlabelled_image"]


@pytest.mark.parametrize(
    ("file", "text", "problems"),
    [
        ("labels/train/new (1).txt", "0 .5 .5 .1 .1", ["orphan_labels", "unlisted_image"]),
        ("more_labels/new.txt", "0 .5 .5 .1 .1", ["orphan_labels", "unlisted_image"]),
        ("images/train/new.xml", voc_text("a"), ["unlisted_image"]),
    ],
)
def test_an_image_whose_labels_may_be_elsewhere_is_no_negative(tmp_path, file, text, problems):
    picture(tmp_path / "images/train/new.jpg")
    write(tmp_path / file, text)
    dataset = load(described(tmp_path))
    assert (content(dataset.split("train")), kinds(dataset)) == (CLEAN, problems)


def test_a_folder_without_any_labels_is_not_trained_on(tmp_path):
    write_yolo(tmp_path)
    write(tmp_path / "classes.txt", "cat\ndog")
    picture(tmp_path / "runs/detections.jpg")
    dataset = load(tmp_path)
    assert (content(dataset.split("train")), kinds(dataset)) == (CLEAN, ["unlisted_image"])


def test_a_lost_split_is_not_read_from_another(tmp_path):
    write_yolo(tmp_path, labels="labels", images="images")
    dataset = load(write(tmp_path / "data.yaml", f"train: images\nval: ../valid/images\n{NAMES}"))
    assert (list(dataset.splits), kinds(dataset)) == (["train"], ["missing_split"])


def test_rows_are_on_the_upright_photo(tmp_path):
    path = described(tmp_path)
    picture(tmp_path / "images/train/a.jpg", (40, 80), orientation=6)
    assert_clean(load(path))


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("nc: 3\n" + NAMES, ["nc", 3, 2]),
        ("names: [cat, dog", [YAMLError, "YAML"]),
        ("names:\n  0: cat\n  0: dog", [YAMLError, 4, 0]),
        ("names: [[cat], [dog]]", ["names", Not("train")]),
        ("names: " + "[" * 40 + "]" * 40, [32]),
        ("names: " + "[" * 5000, [(32, YAMLError)]),  # some versions of libyaml stop first
        ("a: &a [x]\nnames: [" + "*a," * 2000 + "]", [1000]),
        (
            "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9 if n else 'x'}]\n" for n in range(30))
            + "names: *k30",
            ["names", Not("train")],
        ),
        (NAMES + "#" * 5_000_000, [4, "MiB"]),
        (NAMES + "x: [" + "a," * 1_900_000 + "]", [100_000]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 18 else "",
)
def test_a_broken_yaml_is_named_with_the_cause(tmp_path, text, facts):
    with refused("data.yaml", *facts):
        load(described(tmp_path, text))


def test_as_many_numbered_classes_as_imagenet_has_are_read(tmp_path):
    names = "".join(f"  {number}: class {number}\n" for number in range(21_841))
    assert len(load(described(tmp_path, f"names:\n{names}")).classes) == 21_841


def test_names_files_that_disagree_are_refused(tmp_path):
    write_yolo(tmp_path)
    write(tmp_path / "classes.txt", "cat\ndog")
    write(tmp_path / "labels/classes.txt", "dog\ncat")
    with refused(tmp_path / "classes.txt", tmp_path / "labels/classes.txt"):
        load(tmp_path)


def test_two_formats_in_one_folder(tmp_path, messages):
    described(tmp_path)
    write_coco(tmp_path)
    assert load(tmp_path).classes.ids == (0, 1)
    assert "data.format" in messages[0]
    assert load(tmp_path, format="coco").classes.ids == (1, 2)


BOX = "0 0.25 0.375 0.25 0.25"  # the cat
ROWS = {
    "box": (BOX, "", 0),
    "triangle": ("0 0.125 0.25 0.375 0.25 0.125 0.5", "", 100),
    "polygon": ("0 0.125 0.25 0.25 0.25 0.375 0.25 0.375 0.5 0.125 0.5", "", 200),
    "rotated": ("0 0.125 0.25 0.375 0.25 0.375 0.5 0.125 0.5", "", 200),
    "pose": (f"{BOX} 0.2 0.3 0.3 0.4", "kpt_shape: [2, 2]", 0),
    "pose, not described": (f"{BOX} 0.2 0.3 2 0.3 0.4 1", "", 0),
    "predicted pose, not described": (f"{BOX} 0.2 0.3 0.9 0.3 0.4 0.8 0.2 0.4 0.7", "", 0),
}


@pytest.mark.parametrize("tail", ["", "0.87", "1", "7", "0.87 1", "0.87 2", "0.87 31", "31 0.87"])
@pytest.mark.parametrize("name", ROWS)
def test_any_row_may_end_in_a_confidence_and_a_track(tmp_path, name, tail):
    row, described, area = ROWS[name]
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "labels/a.txt", f"{row} {tail}\n")
    write(tmp_path / "data.yaml", NAMES + described)
    dataset = load(tmp_path, outlines=True)
    assert content(dataset.split("train")) == {"a": CLEAN["a"][:1]}
    assert mask_areas(dataset.split("train")) == [pytest.approx(area, abs=10)]
    assert "not described" in name or kinds(dataset) == ["guessed_columns"] * ("." in tail)


def test_a_corner_on_the_images_edge_is_no_track(tmp_path):
    rows = "0 0 0.5 0.5 0.5 0.25 1\n0 0.5 0 1 0 0.75 0.5\n"
    split = load(described(tmp_path, change=lambda _: rows), outlines=True).split("train")
    assert content(split)["a"] == [("cat", 0, 20, 40, 20), ("cat", 40, 0, 40, 20)]


def test_rows_with_and_without_a_track_in_one_file(tmp_path):
    rows = f"{BOX} 0.9\n{BOX} 0.9 1\n{ROWS['triangle'][0]} 0.8 12\n"
    dataset = load(described(tmp_path, change=lambda _: rows))
    # All three rows are that one box, on each of the two images.
    assert (content(dataset.split("train"))["a"], kinds(dataset).count("repeated_box")) == (CLEAN["a"][:1], 4)


def ndjson(root, task, annotations, **header):
    lines = [{"type": "dataset", "task": task, "class_names": {"0": "cat", "1": "dog"}, **header}]
    lines += [
        {
            "type": "image",
            "file": "a.jpg",
            "url": "https://x.invalid/a.jpg",
            "split": split,
            "annotations": own,
        }
        for split, own in (("train", annotations), ("test", {}))
    ]
    return write(root / "pets.ndjson", "\n".join(map(json.dumps, lines)))


@pytest.mark.parametrize("place", [".", "../pictures"])
@pytest.mark.parametrize(
    ("task", "key", "name"),
    [
        ("detect", "boxes", "box"),
        ("segment", "segments", "polygon"),
        ("obb", "obb", "rotated"),
        ("pose", "pose", "pose"),
    ],
)
def test_ndjson(tmp_path, task, key, name, place):
    for split in ("train", "test"):
        picture((tmp_path / "pets" / place).resolve() / "images" / split / "a.jpg")
    rows = {key: [list(map(float, ROWS[name][0].split()))]}
    path = ndjson(tmp_path / "pets", task, rows, **({} if place == "." else {"path": place}))
    for root in (path, path.parent):
        dataset = load(root, outlines=True)
        train, test = dataset.splits.values()
        assert (content(train), content(test), dataset.problems) == ({"a": CLEAN["a"][:1]}, {"a": []}, [])
        assert (mask_areas(train), test.path(0).parent.name) == ([ROWS[name][2]], "test")
        assert (dataset.classes.names, dataset.classes.ids) == (("cat", "dog"), (0, 1))


def test_ndjson_without_its_images_or_without_boxes_is_refused(tmp_path):
    with refused("a.jpg", "url", "images/SPLIT"):
        load(ndjson(tmp_path, "detect", {"boxes": [[0, 0.5, 0.5, 0.1, 0.1]]})).split("train")
    with pytest.raises(InputError, match="classify"):
        load(ndjson(tmp_path, "classify", {"classification": [0]}))
