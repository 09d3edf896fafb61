"""Parsing, checking and describing the value of one config key."""

import os
import re
from types import NoneType
from typing import Any, get_origin

import yaml

from detr.config.annotations import alternatives, choices
from detr.config.schema import Key
from detr.errors import InputError, did_you_mean

_NUMBER_NOUNS = {
    int: "a whole number",
    float: "a number",
    list[int]: "a list of whole numbers",
    list[float]: "a list of numbers",
}
_OTHER_NOUNS = {bool: "true or false", str: "text", NoneType: "null"}


def parse(key: Key, text: str) -> Any:
    """The value of `key=text`. YAML would turn the folder `010` into 8, so text stays as it was typed."""
    kinds = alternatives(key.field.type)
    if text in choices(key.field.type):
        return text
    if NoneType in kinds and text.lower() in ("null", "none"):
        return None
    if bool in kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if int in kinds and re.fullmatch(r"-?\d+", text):
        return int(text)
    # Where a key takes a path or a list of them, a folder that is called [a] is that folder.
    is_list = list[str] in kinds and text.startswith("[") and text.endswith("]")
    if (str in kinds and (not is_list or os.path.lexists(text))) or all(
        choices(kind) or kind is NoneType for kind in kinds
    ):
        return text
    if any(get_origin(kind) is list for kind in kinds) and not text.lstrip().startswith("["):
        text = f"[{text}]"

    # OmegaConf's YAML reads 1e-4 as a number, which PyYAML's does not. It is slow to import.
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        if list[str] in kinds:
            return yaml.load(text, yaml.BaseLoader)  # builds nothing but strings, lists and dicts
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]  # type: ignore
    except (yaml.YAMLError, OmegaConfBaseException):
        raise _wrong(key, text) from None


def assign(key: Key, value: Any) -> None:
    """Set the key to `value`, converted to the key's type and checked against its range."""
    from detr.config.validation import validate  # pydantic is slow to import, and --help does not need it

    value = _plain(key, value)
    try:
        setattr(key.section, key.field.name, validate(key.field, value))
    except ValueError:
        raise _wrong(key, value) from None


def describe(key: Key) -> str:
    """The values that the key takes, in words."""
    limits = [
        f"{words} {key.field.metadata[bound]:g}"
        for bound, words in (("least", "from"), ("above", "above"), ("most", "up to"))
        if key.field.metadata[bound] is not None
    ]
    phrases: list[str] = []
    kinds = alternatives(key.field.type)
    for kind in kinds:
        if kind is int and float in kinds:
            continue
        if kind in _NUMBER_NOUNS:
            phrases.append(" ".join([_NUMBER_NOUNS[kind], *limits]))
        else:
            phrases += choices(kind) or [_OTHER_NOUNS.get(kind, "a list such as [a,b]")]
    return " or ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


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


def _wrong(key: Key, value: Any) -> InputError:
    hint = did_you_mean(str(value), choices(key.field.type))
    return InputError(
        f"{key.name} cannot be {value!r}.{hint} Give {describe(key)}. ({key.field.metadata['meaning']})"
    )
