"""Files of each released format, which every later release must open. They are never written anew."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import detr
from detr.config import load_config
from detr.structures.batch import Batch
from detr.weights.sources import load_model
from tests.inference.messages import warnings_naming
from tests.training.runs import checkpoints, entries

RUN = Path(__file__).parents[1] / "fixtures" / "format_1"
BACKBONE = "tests.tiny:own_backbone"


def outputs(model):
    images = torch.arange(3 * 64 * 64, dtype=torch.float64).mul(0.37).sin().float().view(1, 3, 64, 64)
    with torch.no_grad():
        guesses = model.module(Batch(images, torch.tensor([[64, 64]]))).decoder
    return torch.cat([guesses.logits[-1], guesses.boxes[-1]], -1).flatten().tolist()


def test_the_weights_give_the_outputs_that_they_gave():
    model = load_model(RUN / "last.safetensors", backbone=BACKBONE)
    assert model.classes.names == ("circle", "square", "triangle") and model.preprocessing.short_side == 64
    assert outputs(model) == pytest.approx(
        json.loads((RUN / "expected.json").read_text(encoding="utf-8"))["outputs"], abs=1e-4
    )


def test_the_checkpoint_resumes_under_its_own_config(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(RUN, tmp_path / "run"))
    before = load_file(checkpoints(Path())[0])
    assert load_config("config.yaml").model.backbone.name == BACKBONE
    result = detr.train("config.yaml", ["train.resume=true", "train.max_steps=null"])
    assert result.steps == 2 and warnings_naming(capsys.readouterr().out) == []
    assert [entry["step"] for entry in entries(Path(), "AP")] == [1, 2]
    assert load_model("last.safetensors", backbone=BACKBONE).preprocessing.contrast == "fixed"
    after = load_file(checkpoints(Path())[-1])
    assert after.keys() == before.keys() | {"training/roster/train", "training/roster/val"}
    # AdamW's second moment keeps 0.999 of itself, so it was carried on.
    moment = "training/optimizer/decoder.norm.bias"
    assert (
        after[f"{moment}/step"] == 2
        and (after[f"{moment}/exp_avg_sq"] >= 0.998 * before[f"{moment}/exp_avg_sq"]).all()
    )
