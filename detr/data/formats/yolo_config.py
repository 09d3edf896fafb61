"""What describes a YOLO dataset: data.yaml, or a file of class names."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from detr.data.formats.layout import Listing, suffix_of, walk
from detr.data.formats.text import class_name, number, peek, read_text
from detr.errors import InputError

MAX_YAML_BYTES = 4 * 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_ALIASES = 1000
MAX_YAML_VALUES = 100_000  # ImageNet-21k's numbered classes are 44,000
NAME_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt", "names.txt")
_CLASS_KEY = re.compile(rb"""(?<![\w.-])(names|nc)["']?\s*:""", re.IGNORECASE)


def find_yaml(root: Path, listing: Listing) -> Path | None:
    """The YAML file in `root` that lists classes. One that is a folder down counts if `root` has none."""
    for one_down in (False, True):
        found = [
            folder / name
            for folder, names in listing
            if (folder.parent if one_down else folder) == root
            for name in names
            if suffix_of(name) in (".yaml", ".yml")
            and ((name == "data.yaml" and not one_down) or _CLASS_KEY.search(peek(folder / name, 2**16)))
        ]
        found = [path for path in found if path.stem.lower() in ("data", "dataset")] or found
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1]} describe a dataset. Name one in place of {root}."
            )
        if found:
            return found[0]
    return None


def read_yaml(path: Path) -> dict[str, Any]:
    """Every value stays text, so that a class called `no` or `010` keeps its name."""
    text = read_text(path, MAX_YAML_BYTES).rstrip("\x1a").replace("\xa0", " ").expandtabs(4)  # as people type
    try:
        _check_limits(text, path)
        documents = [document for document in yaml.load_all(text, _Loader) if document]
    except yaml.YAMLError as error:
        cause = error
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            cause = yaml.YAMLError(f"line {error.problem_mark.line + 1}: {error.problem}")
        raise InputError(f"{path} is not valid YAML ({cause}). Repair it.") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{path} must hold one map, with the keys train, val and names.")
    return {
        key.strip().lower(): value for key, value in documents[0].items() if value not in ("", "null", "~")
    }


def names_in_yaml(values: dict[str, Any], path: Path) -> dict[int, str]:
    names, count = values.get("names"), number(values.get("nc"))
    if names is None:
        return find_names(path.parent)
    if isinstance(names, str) and (path.parent / names).is_file():
        return read_names(path.parent / names)
    if isinstance(names, list):
        names = {str(place): name for place, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        number(key).is_integer() and isinstance(name, str) for key, name in names.items()
    ):
        raise InputError(f"{path}: names must be a list of class names, or a map from numbers to names.")
    if not math.isnan(count) and count != len(names):
        raise InputError(f"{path}: nc is {count:g}, but there are {len(names)} names. Correct one of them.")
    return {int(number(key)): class_name(name) for key, name in names.items()}


def find_names(*folders: Path) -> dict[int, str]:
    """The classes from the names files in or below the first of `folders` that has any; empty if none has."""
    for root in folders:
        lists = {
            folder / name: read_names(folder / name)
            for folder, names in walk(root, depth=2)
            for name in names
            if name.lower() in NAME_FILES or suffix_of(name) == ".names"
        }
        if lists:
            longest = max(lists, key=lambda path: len(lists[path]))
            for path, names in lists.items():
                if not names.items() <= lists[longest].items():
                    raise InputError(
                        f"{path} and {longest} number the classes differently. Keep the right one."
                    )
            return lists[longest]
    return {}


def read_names(path: Path) -> dict[int, str]:
    return dict(enumerate(filter(None, map(class_name, read_text(path).rstrip("\x1a").splitlines()))))


class _Loader(yaml.CBaseLoader):  # the parser in Python takes half a minute for a megabyte
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:  # PyYAML would keep the last in silence
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _check_limits(text: str, path: Path) -> None:
    depth = aliases = 0
    for values, event in enumerate(yaml.parse(text, _Loader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > MAX_YAML_DEPTH or aliases > MAX_YAML_ALIASES:
            raise InputError(
                f"{path} has more than {MAX_YAML_DEPTH} levels or {MAX_YAML_ALIASES} aliases. Simplify it."
            )
        if values > MAX_YAML_VALUES:
            raise InputError(
                f"{path} has more than {MAX_YAML_VALUES:,} values. List images in a text file, and name that."
            )
