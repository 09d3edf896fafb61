import gzip
import json

import numpy as np
import pytest

from detr.evaluation.results import ResultsFile, write_results
from detr.structures.detections import DetectionTable
from tests.data.naming import Not, names, refused, warned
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
    ("content", "facts"),
    [
        (b"", ["empty"]),
        (b'{"a": 1}\n{"a": 1}\n{"a"}', [json.JSONDecodeError, 3]),
        (b'[{"image_id": 7,', [json.JSONDecodeError, "JSON"]),
        (b"\x89PNG\r\n", [UnicodeDecodeError, "UTF-8"]),
        ({"AP": 1}, ["image_id", "bbox", Not(1)]),
        ([ROW, [1, 2]], ["[1, 2]", "image_id"]),
        ([ROW, {"image_id": 7, "category_id": 1, "bbox": [1, 2, 3, 4]}], [2, "score", Not("null")]),
        ([ROW, ROW | {"score": float("nan")}], [2, "score", "NaN"]),
        ([ROW, ROW | {"bbox": [1, 2, 3]}], ["bbox", "[1, 2, 3]"]),
        ([ROW, ROW | {"image_id": 8}], ["val", '"8"']),
        ([ROW | {"image_id": 12}], ["val", '"12"']),
        ([ROW | {"category_id": 0}], [0, "cat", "狗"]),
        ([ROW | {"bbox": [0.1, 0.1, 0.5, 0.5]}], ["bbox", Not("x1, y1, x2, y2")]),
        ([ROW | {"bbox": [400, 300, 500, 400]}] * 10, ["bbox", "x1, y1, x2, y2"]),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, facts):
    with refused("results.json", *facts):
        read(tmp_path, content)


def test_an_unknown_category_is_reported(tmp_path):
    with warned() as warnings:
        assert len(read(tmp_path, [ROW, *[ROW | {"category_id": 9}] * 3])) == 1
    (warning,) = warnings
    assert names(warning, "results.json", 3, 9)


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
    assert names(capsys.readouterr().out, "renamed.jpg", "image_id")
    with refused("val", '"b.jpg"'):
        read(tmp_path, [ROW | {"image_id": 1, "file_name": "b.jpg"}])
