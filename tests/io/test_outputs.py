"""No command's output replaces a file, unless it is one that we wrote, of the same kind."""

import argparse
import shutil
from pathlib import Path

import pytest
from PIL import Image

from detr.cli import build_parser, main
from detr.config.loading import save_config
from detr.io.outputs import STEP_TIMES
from detr.media.video import writing_video
from tests.tiny import tiny_config

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_1"
DATA, WEIGHTS = FIXTURE / "data", FIXTURE / "last.safetensors"
EXPORT, PHOTO = FIXTURE / "exports" / "stretch.onnx", FIXTURE / "exports" / "picture.png"
QUANTIZE = ["quantize", EXPORT, "--data", DATA, "--max-ap-drop", "100"]
CHOOSE = ["thresholds", EXPORT, "--data", DATA, "--counts"]
MADE = {}  # by the word that stands for it: an input that a fixture makes
TRACK = ["track", EXPORT, "VIDEO", "--threshold", "0"]
# By command and flag: the other words, and the name of a file that it can write.
FILE_FLAGS = {
    ("eval", "--json"): (["eval", EXPORT, "--data", DATA], "figures.json"),
    ("eval", "--save-results"): (["eval", EXPORT, "--data", DATA], "results.json"),
    ("predict", "--json"): (["predict", EXPORT, PHOTO, "--threshold", "0"], "found.json"),
    ("predict", "--csv"): (["predict", EXPORT, PHOTO], "found.csv"),
    ("predict", "--counts"): (["predict", EXPORT, PHOTO], "counts.csv"),
    ("eval", "--counts"): (["eval", EXPORT, "--data", DATA], "counts.csv"),
    ("track", "--json"): (TRACK, "found.json"),
    ("track", "--csv"): (TRACK, "found.csv"),
    ("track", "--counts"): (TRACK, "counts.csv"),
    ("thresholds", "--json"): ([*CHOOSE, "-o", "unused.onnx"], "thresholds.json"),
    ("thresholds", "--output"): (CHOOSE, "float.onnx"),
    ("export", "--output"): (
        ["export", WEIGHTS, "--stretch", "--backbone", "tests.tiny:own_backbone"],
        "float.onnx",
    ),
    ("quantize", "--output"): (QUANTIZE, "int8.onnx"),
    ("quantize", "--json"): ([*QUANTIZE, "-o", "unused.onnx"], "int8.json"),
    ("data check", "--json"): (["data", "check", DATA], "check.json"),
    ("data show", "--output"): (["data", "show", DATA], "sheet.jpg"),
    ("doctor", "--json"): (["doctor"], "machine.json"),
    ("bench", "--json"): (["bench", "tiny.yaml", "--size", "64", "64", "--runs", "1"], "bench.json"),
}
# The other words, and the names that it would write into the folder.
FOLDER_FLAGS = {
    ("eval", "--output"): (
        ["eval", EXPORT, "--data", DATA],
        ["report.html", "per_class.csv", "metrics.json", "suspects.csv"],
    ),
    ("predict", "--output"): (["predict", EXPORT, PHOTO], [PHOTO.name]),
    ("draw", "--output"): (["draw", "FOUND"], [PHOTO.name]),
    ("track", "--output"): (TRACK, ["clip.mp4"]),
    ("data convert", "--output"): (["data", "convert", DATA], ["annotations/instances_train.json"]),
    ("eval", "--suspects"): (["eval", EXPORT, "--data", DATA], ["suspects.csv"]),
    ("data outline", "--output"): (["data", "outline", DATA], ["annotations/instances_train.json"]),
    ("demo", "--output"): (["demo"], ["config.yaml"]),
}
# Against a server, in tests/downloads.
TESTED_ELSEWHERE = {("label", "--output"), ("data download", "--output")}
INPUT_FLAGS = {("eval", "--results")}
INPUTS = {
    "classes.txt": b"circle\nsquare\n",
    "1.txt": b"0 0.5 0.5 0.2 0.2\n",
    "no objects.txt": b"",
    "data.yaml": b"names: [circle]\n",
    "1.xml": b"<annotation></annotation>",
    "labelme.json": b'{\n  "shapes": [],\n  "imagePath": "1.jpg"\n}\n',
    "classes.json": b'{\n  "classes": [\n    "circle"\n  ]\n}\n',
    "other tool.json": b'[{"image_id":1,"category_id":1,"bbox":[1,2,3,4],"score":0.5}]',
    "other tool.onnx": b"\x08\x07",
    "metrics.jsonl": b'{"step": 1, "epoch": 0.5, "AP": 0.1}\n',
    "config.py": b"config = None\n",
    "page.html": b"<!doctype html>\n<title>Mine</title>",
}


def run(*words):
    return main([str(MADE.get(word, word)) for word in words])


@pytest.fixture(scope="module", autouse=True)
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    MADE.update(VIDEO=folder / "clip.mp4", FOUND=folder / "found.json")
    with writing_video(MADE["VIDEO"], 25) as add, Image.open(PHOTO) as photo:
        for _ in range(4):
            add(photo.convert("RGB"))
    assert run("predict", EXPORT, PHOTO, "--threshold", "0", "--json", "FOUND") == 0


def path_flags(parser, command=""):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from path_flags(inner, f"{command} {name}".strip())
        elif action.option_strings and (action.type is Path or action.metavar in ("FILE", "DIR")):
            yield command, action.option_strings[-1]


def test_every_output_flag_is_tested_here():
    assert set(path_flags(build_parser())) == {*FILE_FLAGS, *FOLDER_FLAGS, *TESTED_ELSEWHERE, *INPUT_FLAGS}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every kind of input, and every kind of output."""
    folder = tmp_path_factory.mktemp("files")
    for name, content in INPUTS.items():
        (folder / name).write_bytes(content)
    labels, image = next(DATA.rglob("*.json")), next(DATA.rglob("*.jpg"))
    for file in (WEIGHTS, PHOTO, FIXTURE / "config.yaml", labels, image):
        shutil.copy(file, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        save_config(tiny_config(), Path("tiny.yaml"))
        for (_, flag), (words, name) in FILE_FLAGS.items():
            assert run(*words, flag, name) == 0
            Path("unused.onnx").unlink(missing_ok=True)
    return folder


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("command", "flag"), FILE_FLAGS)
def test_a_file_of_any_other_kind_is_refused_before_the_work(folder, monkeypatch, capsys, command, flag):
    monkeypatch.chdir(folder)
    (words, own), before = FILE_FLAGS[command, flag], contents(folder)
    for file in before.keys() - {folder / own}:
        capsys.readouterr()
        assert run(*words, flag, file) == 2, file
        printed = capsys.readouterr()
        assert file.name in printed.err and not printed.out
    assert contents(folder) == before


@pytest.mark.parametrize(("command", "flag"), [each for each in FILE_FLAGS if each[0] != "bench"])
def test_its_own_file_is_replaced(folder, tmp_path, monkeypatch, command, flag):
    monkeypatch.chdir(tmp_path)
    words, own = FILE_FLAGS[command, flag]
    written = Path(shutil.copy(folder / own, tmp_path)).stat()
    assert run(*words, flag, own) == 0
    assert Path(own).stat().st_ino != written.st_ino


def test_a_benchmarks_own_file_is_known_again(folder):
    assert STEP_TIMES.describes(folder / "bench.json")  # measuring a second time would take too long


@pytest.mark.parametrize(("command", "flag"), FOLDER_FLAGS)
def test_nothing_in_an_output_folder_is_lost(tmp_path, command, flag):
    words, names = FOLDER_FLAGS[command, flag]
    for number, name in enumerate(names):
        file = tmp_path / str(number) / name
        file.parent.mkdir(parents=True)
        file.write_bytes(INPUTS["labelme.json"])
        assert run(*words, flag, tmp_path / str(number)) == (
            0 if command in ("predict", "draw", "track") else 2
        )
        assert file.read_bytes() == INPUTS["labelme.json"]


def test_a_report_replaces_an_earlier_one(tmp_path):
    assert [run("eval", EXPORT, "--data", DATA, "--output", tmp_path) for _ in range(2)] == [0, 0]


def test_outputs_with_nothing_or_with_problems_in_them_are_known_again(tmp_path):
    data = shutil.copytree(DATA, tmp_path / "data")
    next(data.rglob("*.jpg")).unlink()
    (none := tmp_path / "none.json").write_text("[]", encoding="utf-8")
    for words in (
        ["predict", EXPORT, PHOTO, "--threshold", "1", "--json", tmp_path / "a.json"],
        ["eval", "--results", none, "--data", DATA, "--save-results", tmp_path / "b.json"],
        ["data", "check", data, "--set", "data.skip_unreadable=true", "--json", tmp_path / "c.json"],
        ["data", "show", DATA, "-o", tmp_path / "d.png"],
    ):
        assert [run(*words) for _ in range(2)] == [0, 0], words


def test_an_empty_file_with_the_right_suffix_holds_nothing_to_lose(tmp_path):
    (file := tmp_path / "made by mkstemp.json").touch()
    assert run("data", "check", DATA, "--json", file) == 0 and file.stat().st_size
