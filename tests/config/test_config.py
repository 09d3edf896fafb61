import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detr import InputError
from detr.config import Config, load_config
from detr.config.loading import save_config, shipped_configs


@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_loads_pickles_and_survives_yaml(name, tmp_path):
    config = load_config(name, ["train.init_from=model"])
    save_config(config, tmp_path / "CONFIG.YAML")
    assert load_config(tmp_path / "CONFIG.YAML") == pickle.loads(pickle.dumps(config)) == config


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("train.lr=1e-3", 0.001),
        ("train.lr=2", 2.0),
        ("train.max_steps=1e3", 1000),
        ("train.epochs=010", 10),
        ("train.epochs=null", None),
        ("train.epochs=None", None),
        ("train.batch_size=4", 4),
        ("train.batch_size=auto", "auto"),
        ("train.resume=True", True),
        ("train.resume=runs/a", "runs/a"),
        ("train.compile=yes", True),
        ("train.freeze=[backbone,encoder]", ["backbone", "encoder"]),
        ("train.freeze=backbone,encoder", ["backbone", "encoder"]),
        ("train.trackers=[]", []),
        ("train.decay_at=0.5", [0.5]),
        ("data.classes=[no,010,1.10,'a,b']", ["no", "010", "1.10", "a,b"]),
        ("model.denoising.kind=none", "none"),
        ("data.albumentations=[{name: Blur, p: 1e-1}]", [{"name": "Blur", "p": 0.1}]),
    ],
)
def test_an_override_gets_the_type_of_its_key(override, value):
    found = load_config(Config(), [override])
    for part in override.partition("=")[0].split("."):
        found = getattr(found, part)
    assert found == value and type(found) is type(value)


@given(
    st.sampled_from(["010", "no", "12:30", "a #b", r"C:\new\${n}", "D:", "???", "${oc.env:HOME}"])
    | st.text(min_size=1)
)
def test_a_path_stays_as_it_was_typed(tmp_path_factory, text):
    config = load_config(Config(), [f"data.root={text}"])
    file = tmp_path_factory.getbasetemp() / "config.yaml"
    save_config(config, file)
    assert config.data.root == load_config(file).data.root == text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("epochs=3", "Did you mean train.epochs"),
        ("model.backbone=resnet18", "Did you mean model.backbone.name"),
        ("train.epochs", "key=value"),
        ("train.max_steps=many", "train.max_steps cannot be 'many'. Give a whole number from 1 or null"),
        ("train.max_steps=2.5", "whole number"),
        ("train.max_steps=0", "from 1"),
        ("train.epochs=0", "above 0"),
        ("train.lr=-1", "above 0"),
        ("train.lr=.nan", "above 0"),
        ("train.lr=${train.ema}", "a number"),
        ("train.lr=", "a number"),
        ("data.root=", "text"),
        ("train.batch_size=big", "whole number, or auto"),
        ("train.precision=bf17", "Did you mean bf16"),
        ("train.decay_at=[8,11]", "up to 1"),
        ("model.heads=7", "multiple of 32 and of model.heads"),
        ("train.keep_classes=true", "train.init_from=MODEL"),
    ],
)
def test_a_mistake_names_its_remedy(override, message):
    with pytest.raises(InputError, match=message):
        load_config("relation_detr", [override])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("config.data.transforms = [lambda sample: sample]", "data.transforms holds a function.*import path"),
        ("config.data.collate = lambda batch: batch", "data.collate holds a function"),
        ("config.train.epoch = 3", "line 3.*Did you mean epochs"),
        ("config.train.epochs = 'x'", "train.epochs cannot be"),
        ("config = 3", "must define `config`"),
        ("config = (", "SyntaxError"),
    ],
)
def test_a_mistake_in_a_file_is_placed(tmp_path, line, message):
    file = tmp_path / "mine.py"
    file.write_text(
        f"from detr.config import read_config\nconfig = read_config('dino_pp')\n{line}\n", encoding="utf-8"
    )
    with pytest.raises(InputError, match=message):
        load_config(file)


def test_overrides_as_a_dict_leave_the_given_config_alone():
    original = Config()
    config = load_config(original, {"data.root": Path("a"), "train": {"decay_at": (0.5, 0.75)}})
    assert (config.data.root, config.train.decay_at) == ("a", [0.5, 0.75])
    assert original == Config()
