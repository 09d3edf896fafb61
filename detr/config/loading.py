"""From a file or a name, and overrides, to a checked `Config`; and to plain values and back."""

import runpy
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from detr.config.model import ModelConfig
from detr.config.schema import Config, keys_of
from detr.config.values import assign, parse
from detr.errors import InputError, did_you_mean
from detr.io.files import write_text
from detr.structures.migrations import BEFORE_THEIR_KEYS

Overrides = Sequence[str] | Mapping[str, Any]


# By name, since users put configs of their own beside these in a checkout.
_SHIPPED = """
    auto dab_deformable_pp deformable_detr demo detr dfine_l dfine_m dfine_n dfine_s dfine_x dino_pp dn_deformable_pp
    finetune relation_detr relation_detr_2x relation_detr_focalnet_l relation_detr_small relation_detr_swin_l
    relation_detr_swin_l_2x rf_detr_l rf_detr_m rf_detr_n rf_detr_s rtdetr_v2_r18 rtdetr_v2_r50
"""


def shipped_configs() -> dict[str, Path]:
    here = Path(__file__).resolve().parent
    # A wheel has them inside the package, and a checkout beside it.
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_config(source: str | Path | Config, overrides: Overrides = ()) -> Config:
    """A config from a Python file, a shipped name or a run's `config.yaml`.

    `overrides` is a list of `key=value`, or a dict from dotted keys to values.
    """
    config = read_config(source)
    pairs = override_pairs(overrides)
    _update(config, pairs, as_text=not isinstance(overrides, Mapping))
    if config.train.minutes and {"train.minutes", "train.epochs"} & dict(pairs).keys() == {"train.minutes"}:
        config.train.leave_open("epochs")  # both give the length, and the later one is meant
    if conflict := config.data.conflict() or config.model.conflict() or config.train.conflict():
        raise InputError(conflict)
    return config


def override_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(_flattened(overrides))
    return [
        _key_and_text(override) for override in ([overrides] if isinstance(overrides, str) else overrides)
    ]


def read_config(source: str | Path | Config) -> Config:
    """The config to start from, for a config file that changes a few of its fields."""
    if isinstance(source, Config):
        config, is_shipped = deepcopy(source), False
    else:
        path = _find(str(source))
        config, is_shipped = (
            _run(path) if path.suffix.lower() == ".py" else _read_yaml(path),
            _is_shipped(path),
        )
    for key in keys_of(config):
        is_stated = key.is_stated and not is_shipped
        assign(key, key.value)
        if not is_stated:
            key.leave_open()
    return config


def save_config(config: Config, path: Path) -> None:
    write_text(path, yaml.safe_dump(asdict(config), allow_unicode=True, sort_keys=False))


def model_config_from(values: Mapping[str, Any]) -> ModelConfig:
    """The inverse of `asdict`, checked. The values may be an earlier release's."""
    config = Config()
    _update(config, [*BEFORE_THEIR_KEYS.items(), *_flattened(values, "model.")])
    if conflict := config.model.conflict():
        raise InputError(conflict)
    return config.model


def _find(source: str) -> Path:
    path, shipped = Path(source).expanduser(), shipped_configs()
    if path.is_file():
        if path.suffix.lower() not in (".py", ".yaml", ".yml"):
            raise InputError(f"{path} is no config. Name a Python file, or the config.yaml of a run.")
        return path
    if source in shipped:
        return shipped[source]
    raise InputError(
        f"There is no config {source}.{did_you_mean(path.stem, shipped)} "
        f"Name a Python file or one of: {', '.join(shipped)}."
    )


def _is_shipped(path: Path) -> bool:
    """By its text, since a checkout's file may be given to an installed package."""
    own = shipped_configs().get(path.stem) if path.stem in _SHIPPED.split() else None
    return own is not None and own.read_bytes().split() == path.read_bytes().split()


def _run(path: Path) -> Config:
    try:
        config = runpy.run_path(str(path)).get("config")
    except InputError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        names = {part for key in keys_of(Config()) for part in key.name.split(".")}
        hint = did_you_mean(str(error).split("'")[-2], names) if "has no attribute '" in str(error) else ""
        raise InputError(
            f"{place}: {type(error).__name__}: {error}.{hint} Correct the config file."
        ) from error
    if not isinstance(config, Config):
        raise InputError(f'{path} must define `config`, for example: config = read_config("relation_detr")')
    return config


def _read_yaml(path: Path) -> Config:
    try:
        values = yaml.safe_load(path.read_text(encoding="utf-8-sig"))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not UTF-8 YAML. Correct it: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} is no config. It needs the sections data, model and train.")
    config = Config()
    _update(config, _flattened(values))
    return config


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _key_and_text(override: str) -> tuple[str, str]:
    name, equals, text = override.partition("=")
    if not equals:
        raise InputError(
            f"{override!r} is no override. Write key=value without spaces, as in train.epochs=24."
        )
    return name.strip(), text


def _update(config: Config, values: Iterable[tuple[str, Any]], as_text: bool = False) -> None:
    keys = {key.name: key for key in keys_of(config)}
    for name, value in values:
        if name not in keys:
            inside = [key for key in keys if key.startswith(f"{name}.") or key.endswith(f".{name}")]
            hint = f" Did you mean {inside[0]}?" if inside else did_you_mean(name, keys)
            raise InputError(f"There is no config key {name}.{hint} `detr train --keys` lists them all.")
        assign(keys[name], parse(keys[name], value) if as_text else value)
