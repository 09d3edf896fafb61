"""Reading and checking one value. OmegaConf parses and converts; users' text is kept out of its reach."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import make_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detr.config.schema import Key
from detr.errors import InputError, did_you_mean


def parse(key: Key, text: str) -> Any:
    """The value of `key=text`. YAML would turn the folder `010` into 8, so text stays as it was typed."""
    kinds = _kinds(key.field.type)
    if NoneType in kinds and text.lower() in ("null", "none"):
        return None
    if bool in kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if int in kinds and re.fullmatch(r"-?\d+", text):
        return int(text)
    if str in kinds or get_origin(kinds[0]) is Literal:
        return text
    try:
        if get_origin(kinds[0]) is list and not text.lstrip().startswith("["):
            text = f"[{text}]"
        if list[str] in kinds:
            return yaml.load(text, yaml.BaseLoader)  # builds nothing but strings, lists and dicts
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]  # type: ignore
    except (yaml.YAMLError, OmegaConfBaseException):
        raise _wrong(key, text) from None


def assign(key: Key, value: Any) -> None:
    """Set the key to `value`, converted to the key's type and held against its range."""
    value = _plain(key, value)
    kinds = _kinds(key.field.type)
    if value is None:
        valid = NoneType in kinds
    elif get_origin(kinds[0]) is Literal:
        valid = value in get_args(kinds[0])
    elif str in kinds:
        valid = type(value) in kinds and value != ""
    elif get_origin(kinds[0]) is list and get_args(kinds[0])[0] not in (int, float):
        item = get_args(kinds[0])[0]
        allowed = tuple(get_origin(kind) or kind for kind in _kinds(item))
        valid = isinstance(value, list) and (item is Any or all(isinstance(each, allowed) for each in value))
    else:
        value, valid = _converted(key, value), True
    if not valid or not all(_in_range(key, number) for number in _numbers(value)):
        raise _wrong(key, value)
    setattr(key.section, key.field.name, value)


def describe(key: Key) -> str:
    """The values that the key takes, in words."""
    limits = [
        f"{words} {key.field.metadata[bound]:g}"
        for bound, words in (("least", "from"), ("above", "above"), ("most", "up to"))
        if key.field.metadata[bound] is not None
    ]
    nouns = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}
    choices: list[str] = []
    for kind in _kinds(key.field.type):
        if get_origin(kind) is Literal:
            choices += get_args(kind)
        elif kind in (int, float, list[int], list[float]):
            choices.append(" ".join([nouns.get(kind, "a list of numbers"), *limits]))
        else:
            choices.append(nouns.get(kind, "a list such as [a,b]"))
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def _kinds(annotation: Any) -> tuple[Any, ...]:
    is_union = isinstance(annotation, UnionType) or NoneType in get_args(annotation)
    return get_args(annotation) if is_union else (annotation,)


def _plain(key: Key, value: Any) -> Any:
    """`value` as lists, dicts, numbers and strings, which pickle and can be saved."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    if isinstance(value, dict):
        return {str(name): _plain(key, item) for name, item in value.items()}
    if type(value) in (str, int, float, bool, NoneType):
        return value
    if getattr(value, "shape", None) == ():  # a numpy scalar
        return value.item()
    raise InputError(
        f"{key.name} holds a {type(value).__name__}, which cannot be saved or sent to a worker. A config holds "
        "plain values: put your code in a module and name it by its import path, as my_package.module:name."
    )


@cache
def _holder(annotation: Any) -> type:
    return make_dataclass("Holder", [("value", annotation)])


def _converted(key: Key, value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and int in _kinds(key.field.type):
        return int(value)  # 1e3
    if "${" in str(value):  # OmegaConf would expand it
        raise _wrong(key, value)
    annotation: Any = key.field.type
    try:
        merged = OmegaConf.merge(OmegaConf.structured(_holder(annotation)), {"value": value})
        return OmegaConf.to_object(merged).value  # type: ignore[union-attr]
    except (OmegaConfBaseException, TypeError, ValueError):
        raise _wrong(key, value) from None


def _numbers(value: Any) -> Iterator[float]:
    return (item for item in (value if isinstance(value, list) else [value]) if type(item) in (int, float))


def _in_range(key: Key, number: float) -> bool:
    least, above, most = (key.field.metadata[bound] for bound in ("least", "above", "most"))
    return (
        math.isfinite(number)
        and (least is None or number >= least)
        and (above is None or number > above)
        and (most is None or number <= most)
    )


def _wrong(key: Key, value: Any) -> InputError:
    kind = _kinds(key.field.type)[0]
    hint = did_you_mean(str(value), get_args(kind)) if get_origin(kind) is Literal else ""
    return InputError(
        f"{key.name} cannot be {value!r}.{hint} Give {describe(key)}. ({key.field.metadata['meaning']})"
    )
