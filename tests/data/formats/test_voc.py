import re
from itertools import compress
from xml.etree.ElementTree import ParseError

import pytest

from detr.config import DataConfig
from detr.data.datasets import open_dataset
from tests.data.files import CLEAN, assert_clean, content, kinds, load, picture, voc_text, write, write_voc
from tests.data.naming import refused


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("Annotations", "JPEGImages"),
        ("VOCdevkit/VOC2012/Annotations", "VOCdevkit/VOC2012/JPEGImages"),
        (".", "."),
        ("xml", "photos"),
    ],
)
def test_layouts(tmp_path, labels, images):
    write_voc(tmp_path, labels=labels, images=images)
    picture(tmp_path / "SegmentationClass/a.png")
    assert_clean(load(tmp_path))


def test_splits_by_folder(tmp_path):
    for split in ("train", "valid", "test"):
        write_voc(tmp_path, labels=split, images=split)
    dataset = load(tmp_path)
    assert_clean(dataset, "train", "val", "test")
    assert dataset.split("val").path(0).parent.name == "valid"


@pytest.mark.parametrize("line", ["{0}", "{0}.jpg\r", "{0}  1", "JPEGImages/{0}.jpg Annotations/{0}.xml"])
def test_splits_by_list(tmp_path, line):
    write_voc(tmp_path)
    for split, names in (("train", "a"), ("val", "b"), ("trainval", "ab"), ("cat_train", "b")):
        write(tmp_path / f"ImageSets/Main/{split}.txt", "\n".join(line.format(name) for name in names))
    dataset = load(tmp_path)
    assert {name: list(content(split)) for name, split in dataset.splits.items()} == {
        "train": ["a"],
        "val": ["b"],
    }
    assert dataset.problems == []
    assert content(load(tmp_path, train_split="trainval").split("trainval")) == CLEAN
    assert list(content(load(tmp_path, train_annotations="ImageSets/Main/val.txt").split("train"))) == ["b"]


def test_a_list_and_the_files_disagree(tmp_path):
    write_voc(tmp_path)
    write(tmp_path / "ImageSets/Main/trainval.txt", "a\ngone\n")
    dataset = load(tmp_path)
    assert list(content(dataset.split("train"))) == ["a"]
    assert kinds(dataset) == ["unlisted_image", "unused_labels"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(r"(\d+)</([xy])", r"\1.0</\2", text),
        lambda text: re.sub(r"(\d+)</([xy])", r"\1,0</\2", text),
        lambda text: re.sub(r">(\w+)</", r">\n  \1 </", text),
        lambda text: text.replace("<difficult>0</difficult>", "<difficult/>").replace(
            ">3</depth", "></depth"
        ),
        lambda text: re.sub(r"\d+</(width|height)", r"0</\1", text),
        lambda text: re.sub(r"<size>.*</size>", "", text),
        lambda text: re.sub(r"\w\.jpg", "b.jpg", text),
        lambda text: re.sub(r"\w\.jpg", "R&D.png", text),
        lambda text: text.replace("</bndbox>", "</bndbox><part><name>head</name><bndbox/></part>"),
        lambda text: text.replace("<annotation>", '<annotation xmlns="urn:labels" verified="yes">'),
        lambda text: "\ufeff\n<?xml version='1.0' encoding='utf-8'?>" + text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_files_as_tools_write_them(tmp_path, change):
    write_voc(tmp_path, change)
    dataset = load(tmp_path)
    assert_clean(dataset)
    assert dataset.split("train").sizes.tolist() == [[40, 80]] * 2
    assert not dataset.split("train").crowd.any()


@pytest.mark.parametrize(
    ("declared", "actual", "name"),
    [
        ("GB2312", "gbk", "猫"),
        ("GB2312", "gbk", "貓"),  # in GBK only
        ("ISO-8859-1", "latin-1", "zèbre"),
        ("UTF-16", "utf-8", "猫"),
        ("GB2312", "utf-8-sig", "猫"),
    ],
)
def test_a_declared_encoding_is_followed_where_it_can_be_true(tmp_path, declared, actual, name):
    declaration = f'<?xml version="1.0" encoding="{declared}"?>'
    write_voc(tmp_path, lambda text: (declaration + text.replace("cat", name)).encode(actual))
    assert load(tmp_path).classes.names == ("dog", name)


def test_filename_is_used_where_the_names_differ(tmp_path):
    for place, name in enumerate(CLEAN):
        picture(tmp_path / f"JPEGImages/{name}.jpg")
        write(tmp_path / f"Annotations/{place}.xml", voc_text(name))
    assert_clean(load(tmp_path))


def test_an_image_without_a_file_is_named_and_left_out(tmp_path):
    write_voc(tmp_path)
    picture(tmp_path / "JPEGImages/new.jpg")
    dataset = load(tmp_path)
    assert (content(dataset.split("train")), kinds(dataset)) == (CLEAN, ["unlisted_image"])


def test_difficult_is_crowd(tmp_path):
    write_voc(tmp_path, lambda text: text.replace("cat</name><difficult>0", "cat</name><difficult>1"))
    assert load(tmp_path).split("train").crowd.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("change", "facts"),
    [
        (lambda text: text[:-20], [ParseError, "XML"]),
        (lambda text: '<!DOCTYPE annotation [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>' + text, ["<!ENTITY"]),
        (lambda text: ('<!DOCTYPE annotation [<!ENTITY a "aa">]>' + text).encode("utf-16"), ["<!ENTITY"]),
        (lambda text: text.replace("<xmin>10", "<xmin>1,234"), ["1,234"]),
        (lambda text: text.replace("cat", "café").encode("cp1252"), [UnicodeDecodeError, "UTF-8"]),
    ],
)
def test_a_broken_file_is_named_with_the_cause(tmp_path, change, facts):
    write_voc(tmp_path, change)
    with refused("a.xml", *facts):
        load(tmp_path)


def test_ten_thousand_objects_on_an_image_are_read_and_a_larger_file_is_refused(tmp_path):
    def repeated(times):
        def apart(found):
            return "".join(found[0].replace("</xmin>", f".{n:04}</xmin>") for n in range(times))

        return lambda text: re.sub("<object>.*</object>", apart, text)

    write_voc(tmp_path, repeated(5000))
    assert len(load(tmp_path).splits["train"].boxes) == 15_000
    write_voc(tmp_path, repeated(40_000))
    with refused("a.xml", 8, "MiB"):
        load(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\ncat:1,2,3::\nbird, small:4,5,6::\n",
        '\ufeff"# label:color_rgb:parts:actions",,\r\n"cat:1,2,3::",,\r\n,,\r\n"bird, small:4,5,6::",,\r\n',
        '# label,color_rgb\r\ncat,"1,2,3",,\r\n"bird, small","4,5,6",,\r\n',
        "cat;1,2,3;;\r\n;;;\r\nbird, small;4,5,6;;\r\n",
        'cat\t\t\r\n"bird, small"\t\t\r\n'.encode("utf-16"),
    ],
)
def test_a_labelmap_as_a_spreadsheet_saves_it(tmp_path, text):
    birds = write(
        tmp_path / "birds/boxes.csv",
        'image,class,x1,y1,x2,y2\nc.jpg,"bird, small",1,1,9,9\nc.jpg,owl,2,2,9,9',
    )
    picture(tmp_path / "birds/c.jpg")
    write_voc(tmp_path / "pets")
    write(tmp_path / "pets/labelmap.txt", text)
    split = open_dataset(DataConfig(root=[str(tmp_path / "pets"), str(birds)], hold_out=0)).splits["train"]
    assert list(compress(split.classes.names, split.unlabelled[0])) == ["owl"]


def test_an_image_whose_objects_are_only_masks_is_no_negative(tmp_path):
    write_voc(tmp_path)
    write(tmp_path / "Annotations/b.xml", "<annotation><segmented>1</segmented></annotation>")
    dataset = load(tmp_path)
    assert (content(dataset.split("train")), kinds(dataset)) == (
        {"a": CLEAN["a"]},
        ["emptied_image", "unread_shape"],
    )
