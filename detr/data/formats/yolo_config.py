"""What describes a YOLO dataset: data.yaml, or a file of class names."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from detr.data.formats.layout import Listing, child, suffix_of
from detr.data.formats.text import class_name, json_values, lone_cell, number, peek, read_text
from detr.errors import InputError
from detr.media.folders import walk
from detr.tasks.keypoints.skeleton import Skeleton

MAX_YAML_BYTES = 4 * 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_ALIASES = 1000
MAX_YAML_VALUES = 100_000  # ImageNet-21k's numbered classes are 44,000
NAME_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt", "names.txt")
_ROW = re.compile(rb"^[ \t]*\d+(\.0*)?([ \t,;]+[-+]?[.\d][-+.\deE]*){4}", re.MULTILINE)
DOTA_ROW = re.compile(
    rb"^[ \t]*([-+]?[.\d][-+.\deE]*[ \t,]+){8}(?=[^-+.\d\s,#;])(?!nan|inf)", re.MULTILINE | re.IGNORECASE
)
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
                f"Both {found[0]} and {found[1]} describe a dataset. Name one in place of {root}, or both as [a,b]."
            )
        if found:
            return found[0]
    return None


def read_yaml(path: Path) -> dict[str, Any]:
    """Every value stays text, so that a class called `no` or `010` keeps its name."""
    text = read_text(path, MAX_YAML_BYTES).replace("\xa0", " ").expandtabs(4)  # as people type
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


class Description(NamedTuple):
    names: dict[int, str]
    keypoints: tuple[int, int] = (0, 0)  # how many a row has, and the numbers of each
    pose: Mapping[str, Any] = {}  # what else a data.yaml says of them

    def skeleton(self, key: int, count: int) -> Skeleton:
        """Of a class whose rows have so many points. Where classes differ, it may name only its first ones."""
        names = self.pose.get("kpt_names")
        if isinstance(names, dict):
            names = names.get(str(key), names.get(self.names.get(key)))
        points = names if isinstance(names, list) and len(names) <= count else count
        return Skeleton.of(points, (), self.pose.get("flip_idx"), self.pose.get("kpt_oks_sigmas"))


def described_by(values: dict[str, Any], path: Path) -> Description:
    shape = values.get("kpt_shape", ["0", "3"])
    sides = list(map(number, shape)) if isinstance(shape, list) else []
    if len(sides) != 2 or not (
        sides[0].is_integer() and 0 <= sides[0] < MAX_YAML_VALUES and sides[1] in (2, 3)
    ):
        raise InputError(f"{path}: kpt_shape must be the number of points, and 2 or 3, such as [17, 3].")
    return Description(_names_in_yaml(values, path), (int(sides[0]), int(sides[1])), values)


def describe(*folders: Path) -> Description:
    """From the names files in these folders, or a data.yaml in one of them."""
    path = next(filter(None, (child(folder, "data.yaml") for folder in folders)), None)
    described = described_by(read_yaml(path), path) if path else Description({})
    return described._replace(names=find_names(*folders) or described.names)


def _names_in_yaml(values: dict[str, Any], path: Path) -> dict[int, str]:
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
    return _as_in_notes({int(number(key)): class_name(name) for key, name in names.items()}, path)


def find_names(*folders: Path) -> dict[int, str]:
    """The classes from the names files in or below the first of `folders` that has any; empty if none has."""
    for root in folders:
        lists = {
            folder / name: read_names(folder / name)
            for folder, names in walk(root, depth=2)
            for name in names
            if is_names_file(folder / name)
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
    lines = map(lone_cell, read_text(path).splitlines())
    return _as_in_notes(dict(enumerate(filter(None, map(class_name, lines)))), path)


def is_names_file(path: Path) -> bool:
    """An image may be called labels.jpg, too."""
    return suffix_of(path.name) == ".names" or (path.name.lower() in NAME_FILES and not has_rows(path))


def has_rows(path: Path) -> bool:
    return bool(_ROW.search(start := peek(path, 1024))) and not DOTA_ROW.search(start)


def _as_in_notes(names: dict[int, str], path: Path) -> dict[int, str]:
    """Label Studio's rows follow the numbers in its notes.json, and the order of its classes.txt may not."""
    notes = path.with_name("notes.json")
    try:
        categories = next(json_values(notes))["categories"] if b'"categories"' in peek(notes, 2**16) else []
        numbered = {int(each["id"]): class_name(each["name"]) for each in categories}
    except (LookupError, TypeError, ValueError):  # someone else's notes
        return names
    if list(numbered.values()) == list(names.values()):
        return dict(sorted(numbered.items()))
    was_renamed = list(numbered) == list(range(len(numbered))) and set(numbered.values()) != set(
        names.values()
    )
    if was_renamed or numbered.items() <= names.items():
        return names
    raise InputError(
        f"{path} and {notes} number the classes differently. Correct the first, or remove the second."
    )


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
