"""A checkpoint of `auto`, which every later release must open. It is never written anew.

Its frozen weights repeat every 251 values, so that it packs to a twentieth of its size.
"""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import detr
from tests.deploy.test_released_exports import assert_finds
from tests.inference.messages import warnings_naming
from tests.training.runs import checkpoints

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def run(tmp_path):
    shutil.copytree(FIXTURES / "format_1" / "data", tmp_path / "format_1" / "data")
    folder = shutil.copytree(FIXTURES / "auto", tmp_path / "auto")
    shutil.unpack_archive(folder / "checkpoints.zip", folder)
    return folder


def test_its_weights_give_the_detections_that_they_gave(run):
    expected = json.loads((run / "expected.json").read_text(encoding="utf-8"))
    assert_finds(checkpoints(run)[0], expected, score_tolerance=1e-4, pixel_tolerance=0.01)


def test_it_resumes_under_its_own_config(run, monkeypatch, capsys):
    monkeypatch.chdir(run)
    before = load_file(checkpoints(run)[0])
    result = detr.train("config.yaml", ["train.resume=true", "train.max_steps=null"])
    assert result.steps == 2 and warnings_naming(capsys.readouterr().out) == []
    after = load_file(checkpoints(run)[-1])
    assert after.keys() == before.keys()
    assert any(name.endswith("/momentum") for name in before)
    assert {after[name].item() for name in after if name.endswith("/step")} == {2}
