"""What holds for all formats together."""

import sys
from types import SimpleNamespace

import pytest

from detr.data.formats import reader
from detr.data.formats.detect import has_labels
from detr.data.formats.draft import Draft
from detr.data.formats.finder import ImageFinder
from tests.data.files import load, picture, write, write_coco, write_voc, write_yolo
from tests.data.naming import refused


@pytest.mark.parametrize("write_dataset", [write_coco, write_voc, write_yolo])
def test_labels_of_every_format_are_seen(tmp_path, write_dataset):
    write_dataset(tmp_path)
    assert has_labels(tmp_path)


def test_photos_beside_other_files_have_no_labels(tmp_path):
    picture(tmp_path / "a.jpg")
    for name, text in {"a.txt": "a cat", "a.json": "{}", "a.xml": "<exif/>", "a.yaml": "iso: 100"}.items():
        write(tmp_path / name, text)
    assert not has_labels(tmp_path)
    with refused(tmp_path, "COCO JSON", "YOLO", "Pascal VOC", "labelme", "detr label"):
        load(tmp_path)


def test_a_new_format_needs_only_its_module_and_its_name(tmp_path, monkeypatch):
    def find(root, listing):
        return [folder / name for folder, names in listing for name in names if name.endswith(".box")]

    def read_dataset(files, request):
        draft = Draft("train", ImageFinder(request.root, [request.root], "train"), classes=[("cat", None)])
        for path in files:
            image = draft.add_image((f"{path.stem}.jpg",), str(path), path.stem, 0, 0)
            draft.add_box(image, 0, tuple(map(float, path.read_text(encoding="utf-8").split())))
        return [draft]

    module = SimpleNamespace(READERS=(reader.Reader(title="Box", find=find, read_dataset=read_dataset),))
    names = [*reader.format_names(), "box"]
    monkeypatch.setitem(sys.modules, "detr.data.formats.box", module)
    monkeypatch.setattr(reader, "format_names", lambda: names)
    picture(tmp_path / "a.jpg")
    write(tmp_path / "a.box", "1 2 30 20")
    assert has_labels(tmp_path)
    assert load(tmp_path).split("train").boxes.tolist() == [[1, 2, 30, 20]]
