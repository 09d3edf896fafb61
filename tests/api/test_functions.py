"""Each command's work from Python, where nothing is printed unasked."""

import json
import subprocess
import sys

import pytest

import detr
from detr.config.loading import save_config
from tests.training.runs import config_for

SCRIPT = """
import logging, sys
import detr

if __name__ == "__main__":
    if sys.argv[1] == "printing":
        detr.print_events()
    elif sys.argv[1] == "handled":
        logging.getLogger("detr").addHandler(logging.FileHandler("events.log", encoding="utf-8"))
    keys = {"train.max_steps": 1, "train.precision": "fp16"}  # of which a CPU warns
    detr.train("config.yaml", keys, processes=int(sys.argv[2]))
"""


@pytest.mark.parametrize(("how", "processes"), [("plain", 1), ("printing", 1), ("handled", 2)])
def test_events_go_where_the_caller_sends_them(few_shapes, tmp_path, how, processes):
    save_config(config_for(few_shapes, tmp_path / "run"), tmp_path / "config.yaml")
    (tmp_path / "script.py").write_text(SCRIPT, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "script.py", how, str(processes)], cwd=tmp_path, capture_output=True, check=True
    )
    handled = file.read_bytes() if (file := tmp_path / "events.log").exists() else b""
    places = {"plain": done.stderr, "printing": done.stdout, "handled": handled}
    assert [name for name, text in places.items() if b"fp16" in text] == [how]
    assert [name for name, text in places.items() if b"AP50" in text] == [how] * (how != "plain")
    assert b"AP50" in (tmp_path / "run" / "train.log").read_bytes()


def test_a_dataset_is_checked_drawn_and_converted(few_shapes, tmp_path):
    found = detr.check_data(few_shapes, json=tmp_path / "check.json")
    assert found == json.loads((tmp_path / "check.json").read_text(encoding="utf-8"))
    assert {name: split["boxes"] for name, split in found["splits"].items()} == {"train": 16, "val": 10}

    converted = detr.convert_data(few_shapes, tmp_path / "yolo", format="yolo")
    assert detr.check_data(converted)["splits"]["val"]["per_class"] == found["splits"]["val"]["per_class"]
    assert detr.show_data(converted, tmp_path / "sheet.png", {"data.preset": "crops"}).stat().st_size


@pytest.mark.parametrize(
    "call",
    [
        lambda data, out: detr.convert_data(data, out, format="tfrecord"),
        lambda data, out: detr.label("no model", data, out, format="tfrecord"),
        lambda data, out: detr.download_coco(out, split="tfrecord"),
    ],
)
def test_a_choice_that_the_command_line_would_refuse_is_refused(few_shapes, tmp_path, call):
    with pytest.raises(detr.InputError, match="tfrecord"):
        call(few_shapes, tmp_path / "out")
    assert not (tmp_path / "out").exists()
