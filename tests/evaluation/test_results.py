import gzip
import json

import numpy as np
import pytest

from detr.errors import InputError
from detr.evaluation.results import ResultsFile, write_results
from detr.structures.detections import DetectionTable
from tests.evaluation.cases import make_split, random_case

SPLIT = make_split([], images=2, names=("cat", "狗"), ids=[7, 2**40], files=["x/a.jpg", "x/0012.jpg"])
ROW = {"image_id": 2**40, "category_id": 2, "bbox": [1, 2, 30, 40], "score": 0.5}


def read(tmp_path, content):
    path = tmp_path / "results.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return ResultsFile(path).on(SPLIT)


@pytest.mark.parametrize("text_ids", [False, True])
def test_what_is_written_reads_back_exactly(tmp_path, text_ids):
    split, table = random_case(0, images=90, guesses=120, grid=0, text_ids=text_ids)
    write_results(tmp_path / "r.json", split, table)
    again = ResultsFile(tmp_path / "r.json").on(split)
    assert all(np.array_equal(value, getattr(again, name)) for name, value in vars(table).items())
    assert json.loads((tmp_path / "r.json").read_bytes())[0]["image_id"] == split.image_id(table.images[0])


def test_no_detections_read_back(tmp_path):
    write_results(tmp_path / "r.json", SPLIT, DetectionTable.empty())
    assert len(ResultsFile(tmp_path / "r.json").on(SPLIT)) == 0


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([ROW]).encode("utf-8-sig"),
        json.dumps([ROW]).encode("utf-16"),
        gzip.compress(json.dumps([ROW]).encode(), mtime=0),
        f"{json.dumps(ROW)}\r\n\r\n{json.dumps(ROW)}\r{json.dumps(ROW)}".encode(),
        ROW,
        {"images": [], "annotations": [ROW]},
        [{"image_id": str(2**40), "category_id": "2", "bbox": ["1", "2", "30", "4e1"], "score": "0.5"}],
        [ROW | {"image_id": float(2**40), "category_id": 2.0}],
        [ROW | {"image_id": "0012.jpg"}],
        [ROW | {"image_id": "0012"}],
        [ROW | {"category_id": "狗"}],
        [ROW | {"name": " 狗\u00a0"}],
        [{"file": "C:\\p\\0012.jpg", "category_id": 1, "name": "狗", "bbox": [1, 2, 30, 40], "score": 0.5}],
    ],
    ids=lambda content: type(content).__name__,
)
def test_other_spellings_mean_the_same(tmp_path, content):
    table = read(tmp_path, content)
    assert (table.images[-1], table.labels[-1], table.scores[-1]) == (1, 1, 0.5)
    assert table.boxes[-1].tolist() == ROW["bbox"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "results.json is empty"),
        (b'{"a": 1}\n{"a": 1}\n{"a"}', "line 3"),
        (b'[{"image_id": 7,', "not valid JSON"),
        (b"\x89PNG\r\n", "not UTF-8"),
        ({"AP": 1}, "holds no detections"),
        ([ROW, [1, 2]], "detection 2 is"),
        ([ROW, {"image_id": 7, "category_id": 1, "bbox": [1, 2, 3, 4]}], "detection 2 has no score"),
        ([ROW, ROW | {"score": float("nan")}], "score of detection 2 is NaN"),
        ([ROW, ROW | {"bbox": [1, 2, 3]}], "bbox of detection 2"),
        ([ROW, ROW | {"image_id": 8}], 'val does not have, such as "8"'),
        ([ROW | {"image_id": 12}], 'such as "12"'),
        ([ROW | {"category_id": 0}], "only classes that the dataset lacks"),
        ([ROW | {"bbox": [0.1, 0.1, 0.5, 0.5]}], "fractions"),
        ([ROW | {"bbox": [400, 300, 500, 400]}] * 10, "corners"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_an_unknown_category_is_reported(tmp_path, capsys):
    assert len(read(tmp_path, [ROW, ROW | {"category_id": 0}])) == 1
    assert "left out 1 detections of classes that the dataset lacks (0)" in capsys.readouterr().out


def test_file_names_outrank_ids(tmp_path, capsys):
    rows = [ROW | {"image_id": 7, "file_name": "elsewhere/0012.png"}]
    assert read(tmp_path, rows).images.tolist() == [1]
    document = {
        "images": [{"id": 7, "file_name": "0012.jpg"}],
        "categories": [{"id": 1, "name": "狗"}],
        "annotations": [ROW | {"image_id": 7, "category_id": 1}],
    }
    table = read(tmp_path, document)
    assert (table.images.tolist(), table.labels.tolist(), capsys.readouterr().out) == ([1], [1], "")
    assert read(tmp_path, [ROW | {"file_name": "renamed.jpg"}]).images.tolist() == [1]
    assert "such as renamed.jpg, so it is joined by image_id" in capsys.readouterr().out
    with pytest.raises(InputError, match=r'by names that val does not have, such as "b\.jpg"'):
        read(tmp_path, [ROW | {"image_id": 1, "file_name": "b.jpg"}])
