"""Each kind of annotation that a key can have: what it parses, refuses and says that it takes."""

import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

import pytest

from detr import InputError
from detr.config.schema import keys_of
from detr.config.setting import setting
from detr.config.values import assign, describe, parse


@dataclass
class Section:
    tile: int | Literal["auto"] | None = setting(None, "A side.", least=32)
    rate: float | Literal["auto"] | None = setting(None, "A rate.", above=0, most=1)
    batch: Literal["auto"] | int = setting(1, "A count.", least=1)
    sides: list[int] = setting([], "Sides.", least=1, most=99)
    minutes: float | None = setting(None, "A time.", above=0)
    kind: Literal["none", "010"] | None = setting(None, "A word.")
    resume: bool | str = setting(False, "A switch or a path.")
    switch: bool = setting(False, "A switch.")


def key_named(name):
    return next(key for key in keys_of(Section()) if key.name == name)


def value_of(override):
    name, text = override.split("=")
    key = key_named(name)
    assign(key, parse(key, text))
    return key.value


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("tile=640", 640),
        ("tile=1e3", 1000),
        ("tile=auto", "auto"),
        ("tile=null", None),
        ("rate=1", 1.0),
        ("rate=1e-4", 1e-4),
        ("rate=auto", "auto"),
        ("rate=None", None),
        ("batch=4", 4),
        ("batch=auto", "auto"),
        ("sides=[8,11]", [8, 11]),
        ("sides=8,11.0", [8, 11]),
        ("sides=8", [8]),
        ("sides=[]", []),
        ("minutes=15", 15.0),
        ("minutes=null", None),
        ("kind=none", "none"),
        ("kind=010", "010"),
        ("kind=null", None),
        ("resume=1", "1"),
        ("resume=yes", "yes"),
        ("resume=\udcff", "\udcff"),
        ("switch=off", False),
        ("switch=1", True),
    ],
)
def test_text_gets_the_type_of_its_key(override, value):
    assert repr(value_of(override)) == repr(value)


@pytest.mark.parametrize(
    "override",
    [
        *("tile=31", "tile=64.5", "tile=big", "tile=true", "tile=[64]"),
        *("rate=0", "rate=1.5", "rate=.nan", "rate=yes", "batch=0", "batch=null"),
        *("sides=[0]", "sides=[8,100]", "sides=[1.5]", "sides=[true]", "sides=[[1]]", "sides=null"),
        *("minutes=0", "minutes=.inf", "minutes=auto", "kind=8", "resume=", "switch=maybe", "switch=2"),
    ],
)
def test_a_wrong_value_is_refused_with_what_the_key_takes(override):
    name = override.split("=")[0]
    with pytest.raises(InputError, match=f"^{name} ") as refusal:
        value_of(override)
    assert f"Give {describe(key_named(name))}." in str(refusal.value)


def test_a_misspelt_word_of_a_union_gets_a_hint():
    with pytest.raises(InputError, match=r"auto\?"):
        value_of("tile=atuo")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tile", "a whole number from 32, auto or null"),
        ("rate", "a number above 0 up to 1, auto or null"),
        ("batch", "auto or a whole number from 1"),
        ("sides", "a list of whole numbers from 1 up to 99"),
        ("minutes", "a number above 0 or null"),
    ],
)
def test_a_key_says_what_it_takes(name, words):
    assert describe(key_named(name)) == words


def test_importing_the_config_loads_no_slow_library():
    code = "import sys, detr.config; assert not {'omegaconf', 'pydantic', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
