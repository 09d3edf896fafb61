"""A key is the user's if they have set it, whatever its value."""

import pickle
import shutil
from copy import deepcopy
from dataclasses import replace

import pytest

import detr
from detr.config import Config, DataConfig, ModelConfig, load_config, read_config
from detr.config.loading import shipped_configs
from detr.config.schema import stated_values
from tests.training.runs import train_auto

OWN = {"train.batch_size": 4, "model.queries": 100, "model.backbone.maps": 1}  # as in auto
LINES = "".join(f"config.{key} = {value}\n" for key, value in OWN.items())
START = 'from detr.config import read_config\nconfig = read_config("auto")\n'


@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_states_nothing_wherever_it_lies(name, tmp_path):
    assert stated_values(read_config(name)) == {}
    assert stated_values(read_config(shutil.copy(shipped_configs()[name], tmp_path))) == {}


def test_every_way_of_setting_a_key_states_it(tmp_path):
    (tmp_path / "auto.py").write_text(START + LINES, encoding="utf-8")
    (tmp_path / "a.yaml").write_text(
        "train: {batch_size: 4}\nmodel: {queries: 100, backbone: {maps: 1}}", "utf-8"
    )
    exec(START + LINES, assigned := {})
    for config in (
        load_config(tmp_path / "auto.py"),
        load_config(tmp_path / "a.yaml"),
        load_config("auto", OWN),
        load_config("auto", [f"{key}={value}" for key, value in OWN.items()]),
        assigned["config"],
    ):
        for each in (config, load_config(config), deepcopy(config), pickle.loads(pickle.dumps(config))):
            assert stated_values(each) == OWN


def test_arguments_lists_and_whole_sections():
    assert stated_values(Config(model=ModelConfig(queries=900))) == {"model.queries": 900}
    config = read_config("auto")
    config.data = replace(config.data, root="mine")
    config.train.freeze.append("backbone")
    assert stated_values(config) == {"data.root": "mine", "train.freeze": ["backbone"]}
    config.data = DataConfig(crop=None)
    assert stated_values(config).keys() == {
        "data.crop",
        "data.preset",
        "data.image_size",
        "data.balance",
        "train.freeze",
    }


def test_of_epochs_and_minutes_the_later_gives_the_length():
    config = load_config("demo", {"train.epochs": 3})
    assert "train.epochs" not in stated_values(load_config(config, {"train.minutes": 1}))
    assert "train.epochs" in stated_values(load_config(config, {"train.minutes": 1, "train.epochs": 3}))


def test_auto_keeps_what_a_file_states(few_shapes, stand_in_weights, tmp_path):
    (tmp_path / "mine.py").write_text(START + LINES, encoding="utf-8")
    keys = stand_in_weights | {"train.max_steps": 1, "train.epochs": 1, "train.trackers": []}
    chosen = read_config(train_auto(few_shapes, tmp_path / "free", keys).folder / "config.yaml")
    keys |= {
        "data.root": few_shapes,
        "data.image_size": 64,
        "data.workers": 0,
        "train.output_dir": tmp_path / "run",
    }
    kept = read_config(detr.train(tmp_path / "mine.py", keys).folder / "config.yaml")
    assert (chosen.train.batch_size, chosen.model.queries) == (16, 60)
    assert (kept.train.batch_size, kept.model.queries) == (4, 100)
