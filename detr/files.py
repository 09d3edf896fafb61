"""Writing files so that a reader sees the old content or the new, never a part."""

import itertools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detr.errors import InputError


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot make the folder {path} ({error.strerror}). Choose another.") from error


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:  # Windows only syncs a file that is open for writing
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which takes the place of `path` if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    make_folder(path.parent)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        flush_to_disk(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        # A file name that is no valid Unicode becomes an escape, which JSON reads back.
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent) + "\n")


@contextmanager
def writing_json_list(path: Path) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a function that adds an item to a JSON list, so that the list is never in memory."""
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        written = itertools.count()

        def add(item: dict[str, Any]) -> None:
            file.write((",\n" if next(written) else "\n") + json.dumps(item, ensure_ascii=False))

        file.write("[")
        yield add
        file.write("\n]\n")


def unused_path(path: Path) -> Path:
    """`path` if nothing is there, or else `path-2`, `path-3` and so on."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists())


def make_writable_folder(folder: Path) -> None:
    make_folder(folder)
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write in the folder {folder}. Choose another.")
