"""Declaring a command, and the options that several share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import detr

Runner = Callable[[argparse.Namespace], None]
MODEL = "a weights file, a run folder, a URL or a published model's name"
DATASET = "the dataset's folder, annotation file or data.yaml; or [a,b] to join"


def calling(function: str, *but: str) -> Runner:
    """For a command whose options are that function's arguments. It is imported only when the command runs."""

    def run(arguments: argparse.Namespace) -> None:
        given = {name: value for name, value in vars(arguments).items() if name not in ("run", *but)}
        getattr(detr, function)(**given)

    return run


def _threshold(word: str) -> Any:
    from detr.structures.settings import parse_thresholds  # `--help` should not wait for it

    try:
        return parse_thresholds([word])
    except detr.InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class _Merged(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: Any = None) -> None:
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | value)


class Command:
    def __init__(self, commands: Any, name: str, run: Runner, summary: str, **options: Any) -> None:
        self._parser = commands.add_parser(name, help=summary, description=summary, **options)
        self._parser.set_defaults(run=run)

    def add(self, names: str, metavar: Any, meaning: str, **options: Any) -> None:
        self._parser.add_argument(*names.split(), metavar=metavar, help=meaning, **options)

    def switch(self, name: str, meaning: str) -> None:
        """--no-NAME turns off what is on."""
        off = {"dest": name.removeprefix("--no-"), "action": "store_false"}
        options: dict[str, Any] = off if name.startswith("--no-") else {"action": "store_true"}
        self._parser.add_argument(name, help=meaning, **options)

    def count(self, name: str, meaning: str, default: int | None = None) -> None:
        self.add(
            name, "N", meaning + f" (default: {default})" * (default is not None), type=int, default=default
        )

    def size(self, meaning: str) -> None:
        self.add("--size", ("H", "W"), meaning, type=int, nargs=2)

    def output(self, metavar: str, meaning: str, **options: Any) -> None:
        self.add("-o --output", metavar, meaning, type=Path, **options)

    def json(self, what: str = "the figures") -> None:
        self.add("--json", "FILE", f"write {what} to this file", type=Path)

    def overrides(self, meaning: str) -> None:
        self.add("overrides", "key=value", meaning, nargs="*")

    def set_option(self) -> None:
        """`parse` adds these to `overrides`."""
        self.add(
            "--set",
            "KEY=VALUE",
            "a config key, such as data.skip_unreadable=true",
            action="append",
            default=[],
        )
        self._parser.set_defaults(overrides=[])

    def threshold(self, default: str) -> None:
        meaning = f"the least score, for all classes or for one; repeat it for several (default: {default})"
        self.add("--threshold", "[NAME=]T", meaning, type=_threshold, action=_Merged)

    def backbone(self) -> None:
        self.add("--backbone", "IMPORT_PATH", "your own backbone, if the model was trained with one")

    def new_dataset(self) -> None:
        self.output("DIR", "a new or empty folder", required=True)
        self.dataset_format()

    def dataset_format(self) -> None:
        self.add(
            "--format", None, "default: coco", choices=["coco", "yolo", "voc", "label_studio"], default="coco"
        )
