"""A checkpoint of `auto`, which every later release must open. It is never written anew."""

import json
import shutil
from pathlib import Path

from safetensors.torch import load_file

import detr
from tests.deploy.test_released_exports import assert_finds
from tests.training.runs import checkpoints

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_its_weights_give_the_detections_that_they_gave():
    expected = json.loads((FIXTURES / "auto" / "expected.json").read_text(encoding="utf-8"))
    assert_finds(checkpoints(FIXTURES / "auto")[0], expected, score_tolerance=1e-4, pixel_tolerance=0.01)


def test_it_resumes_under_its_own_config(tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES / "format_1" / "data", tmp_path / "format_1" / "data")
    monkeypatch.chdir(shutil.copytree(FIXTURES / "auto", tmp_path / "auto"))
    before = load_file(checkpoints(Path())[0])
    result = detr.train("config.yaml", ["train.resume=true", "train.max_steps=null"])
    assert result.steps == 2 and "not exact" not in capsys.readouterr().out
    after = load_file(checkpoints(Path())[-1])
    assert after.keys() == before.keys() | {"training/roster/train", "training/roster/val"}
    assert any(name.endswith("/momentum") for name in before)
    assert {after[name].item() for name in after if name.endswith("/step")} == {2}
