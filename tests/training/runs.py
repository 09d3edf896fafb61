"""Running a tiny training, and reading what it left."""

import json
import os
from pathlib import Path

from safetensors.torch import load_file

import detr
from detr.config.loading import save_config
from tests.tiny import tiny_config

ROOT = Path(__file__).resolve().parents[2]
# For a new Python process: it must find tests.tiny, and not inherit the test run's own thread setting.
ENVIRONMENT = {**{k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}, "PYTHONPATH": str(ROOT)}
# For four images, which are scored themselves.
OVERFITTING = {
    "data.val_split": "train",
    "data.hold_out": 0,
    "data.preset": "basic",
    "data.collate": "pad",
    "model.dropout": 0,
    "train.batch_size": 4,
    "train.epochs": 120,
    "train.eval_every": 120,
    "train.backbone_lr_factor": 1,
}


def config_for(data, folder, overrides=None, name="relation_detr"):
    """Four steps an epoch on `few_shapes`, for two epochs."""
    usual = {"data.root": data, "train.output_dir": folder, "train.lr": 1e-3, "train.trackers": []}
    return tiny_config(name, usual | (overrides or {}))


def train(data, folder, overrides=None, name="relation_detr", processes=1):
    return detr.train(config_for(data, folder, overrides, name), processes=processes)


def train_auto(data, folder, overrides):
    """The shipped config, choosing for itself. Its time is so short that it takes its fewest steps."""
    usual = {"data.root": data, "train.output_dir": folder, "train.minutes": 0.01, "train.trackers": []}
    return detr.train("auto", usual | {"data.image_size": 64, "data.workers": 0} | overrides)


def config_file(data, folder, overrides=None):
    file = folder.with_suffix(".yaml")
    save_config(config_for(data, folder, overrides), file)
    return str(file)


def entries(folder, key="step"):
    lines = (folder / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    return [entry for entry in map(json.loads, lines) if key in entry]


def checkpoints(folder):
    return sorted((folder / "checkpoints").glob("step-*.safetensors"))


def assert_same_end(folder, other):
    """Bit for bit: the weights, their average and the optimizer's moments."""
    for first, second in (
        (folder / "last.safetensors", other / "last.safetensors"),
        (checkpoints(folder)[-1], checkpoints(other)[-1]),
    ):
        a, b = load_file(first), load_file(second)
        assert a.keys() == b.keys()
        different = [name for name in a if not a[name].equal(b[name])]
        assert not different, different
