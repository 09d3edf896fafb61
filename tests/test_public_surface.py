"""What a release made public stays, and goes on taking what it took. Additions pass.

`public_surface.txt` lists it, one name to a line, with the facts that callers can rely on. A new release appends
its lines, and a line changes only with an upgrade step in CHANGELOG.md.
Returned types are reached by calling, since their modules are not public.
"""

import argparse
import inspect
import json
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
import pytest
import torch

import detr
import detr.config
from detr.cli import build_parser
from detr.config import Config, read_config
from detr.structures.batch import Batch, Targets

TESTS = Path(__file__).parent
RUN = TESTS / "fixtures" / "format_1"
REQUIRED = "required"  # the one fact that may go, and may not come
SPECIAL_METHODS = ("__len__", "__getitem__", "__iter__")
TRIAL_VALUES = [None, True, 0, 0.5, 1, 64, 100_000, "auto", "any text", [], ["a"], [0.5], [{"name": "Blur"}]]

given_to_own_code = {}


def own_transform(sample, rng):
    given_to_own_code["transform sample"] = sample
    return replace(sample, image=sample.image, boxes=sample.boxes, labels=sample.labels)


def own_collate(samples, preprocessing):
    given_to_own_code["collate sample"] = samples[0]
    images = torch.stack([torch.tensor(np.array(each.image.resize((64, 64)))) for each in samples])
    targets = [Targets(torch.full((1, 4), 0.5), torch.zeros(1, dtype=torch.int64)) for _ in samples]
    return Batch(images.permute(0, 3, 1, 2), torch.full((len(samples), 2), 64), targets)


def own_callback(event):
    given_to_own_code["callback event"] = event


def arguments_of(name, function):
    yield name, ["callable"]
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        facts = []
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            facts.append(f"position {position}")
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            facts.append("keyword")
        if parameter.default is not parameter.empty:
            facts.append(f"default {parameter.default!r}")
        elif facts:
            facts.append(REQUIRED)
        yield f"{name} > {parameter.name}", facts


def members_of(name, value):
    for member in dir(value):
        if member in SPECIAL_METHODS:
            yield f"{name}.{member}", ["callable"]
        elif not member.startswith("_"):
            attribute = getattr(value, member)
            if inspect.ismethod(attribute):
                yield from arguments_of(f"{name}.{member}", attribute)
            else:
                yield f"{name}.{member}", ["attribute"]


def python_names():
    for module in (detr, detr.config):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(value, type) and issubclass(value, Exception):
                yield path, ["exception"]
            else:
                yield from arguments_of(path, value)
    for kind in (Batch, Targets):
        yield from arguments_of(f"detr.structures.batch.{kind.__name__}", kind)


def returned_values(folder):
    model, data = RUN / "exports" / "stretch.onnx", RUN / "data"
    overrides = {
        "data.root": data,
        "data.transforms": [f"{__name__}:own_transform"],
        "data.collate": f"{__name__}:own_collate",
        "model.kernels": "reference",
        "train.output_dir": folder / "run",
    }
    predictor = detr.load(model)
    values = {
        "detr.train()": detr.train(RUN / "config.yaml", overrides, callbacks=[own_callback]),
        "detr.load()": predictor,
        "detr.load().predict()": predictor.predict(RUN / "exports" / "picture.png"),
        "detr.load().predict().classes": predictor.predict(RUN / "exports" / "picture.png").classes,
        "detr.evaluate()": detr.evaluate(model, data),
        "detr.quantize()": detr.quantize(model, data, folder / "int8.onnx", max_ap_drop=100),
        "detr.calibration_loader()": detr.calibration_loader(model, data),
        "Batch()": own_collate([given_to_own_code["collate sample"]], None),
        "Targets()": own_collate([given_to_own_code["collate sample"]], None).targets[0],
        **given_to_own_code,
    }
    values["detr.quantize().before"] = values["detr.quantize()"].before
    values["detr.quantize().after"] = values["detr.quantize()"].after
    for name, value in values.items():
        yield from members_of(name, value)

    figures = values["detr.evaluate()"].to_dict()
    mappings = {
        "detr.train().metrics": values["detr.train()"].metrics,
        "detr.load().predict().to_list()[0]": values["detr.load().predict()"].to_list()[0],
        "detr.evaluate()": figures,
        "detr.evaluate()['per_class'][name]": figures["per_class"]["circle"],
        "detr.quantize().to_dict()": values["detr.quantize()"].to_dict(),
    }
    for name, mapping in mappings.items():
        yield name, [f"key {key}" for key in mapping]


def commands_of(name, parser):
    yield name, ["command"]
    position = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                yield from commands_of(f"{name} {word}", command)
            continue
        counts = {None: [1], "?": [0, 1], "*": [0, 1, 2], "+": [1, 2]}.get(action.nargs, [action.nargs])
        facts = [f"{count} values" for count in counts] + [f"takes {each}" for each in action.choices or ()]
        for kind, word in (
            (("integers", "1"), ("fractions", "0.5")) if action.type not in (None, Path) else ()
        ):
            with suppress(ValueError):
                action.type(word)
                facts.append(f"takes {kind}")
        if isinstance(action, argparse._AppendAction):
            facts.append("repeats")
        if action.required and 0 not in counts:
            facts.append(REQUIRED)
        if not action.option_strings:
            yield f"{name} > argument {position}", facts
            position += 1
            continue
        if not action.required and action.default not in (None, argparse.SUPPRESS):
            facts.append(f"default {json.dumps(action.default, default=Path.as_posix)}")
        for flag in action.option_strings:
            yield f"{name} > {flag}", facts


def choices_in(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for member in get_args(annotation) for choice in choices_in(member)]


def is_taken(path, value):
    config = Config()
    setattr(reduce(getattr, path[:-1], config), path[-1], value)
    try:
        read_config(config)
    except detr.InputError:
        return False
    return True


def keys_in(section, path=()):
    annotations = get_type_hints(type(section))
    for field in fields(section):
        value, key = getattr(section, field.name), (*path, field.name)
        if is_dataclass(value):
            yield from keys_in(value, key)
            continue
        trials = [*choices_in(annotations[field.name]), *TRIAL_VALUES]
        taken = dict.fromkeys(f"takes {json.dumps(trial)}" for trial in trials if is_taken(key, trial))
        yield f"key {'.'.join(key)}", [f"default {json.dumps(value)}", *taken]


def config_names():
    for file in sorted((TESTS.parent / "configs").glob("*.py")):
        if isinstance(read_config(file.stem), Config):
            yield f"config {file.stem}", ["loads by name"]


def current_surface(folder):
    return {
        **dict(python_names()),
        **dict(returned_values(folder)),
        **dict(commands_of("$ detr", build_parser())),
        **dict(keys_in(Config())),
        **dict(config_names()),
    }


def released_surface():
    lines = (TESTS / "public_surface.txt").read_text(encoding="utf-8").splitlines()
    pairs = (line.split(": ", 1) for line in lines if line and not line.startswith("#"))
    surface = {}
    for name, facts in pairs:
        surface.setdefault(name, []).extend(facts.split("; "))
    return surface


def breaks(released, current):
    for name, facts in released.items():
        if name not in current:
            yield f"{name} is gone"
        elif lost := [fact for fact in facts if fact != REQUIRED and fact not in current[name]]:
            yield f"{name} has lost: {'; '.join(lost)}"
    for name, facts in current.items():
        owner = name.partition(" > ")[0]
        if REQUIRED in facts and owner in released and REQUIRED not in released.get(name, ()):
            yield f"{name} is newly required"


def test_everything_that_was_released_is_still_there(tmp_path):
    assert list(breaks(released_surface(), current_surface(tmp_path))) == []


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a=0, b=1, c=2, *, d=3: None, True),
        (lambda a, b=1: None, False),
        (lambda a, b=2, *, c=2: None, False),
        (lambda a, d=0, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, /, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_only_compatible_changes_pass(changed, compatible):
    released = dict(arguments_of("f", lambda a, b=1, *, c=2: None))
    assert (not list(breaks(released, dict(arguments_of("f", changed))))) == compatible
