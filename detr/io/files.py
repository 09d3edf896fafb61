"""Writing files so that a reader sees the old content or the new, never a part."""

import csv
import errno
import hashlib
import io
import itertools
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from detr.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

T = TypeVar("T")
PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8)  # seconds between the tries at a file that another program holds
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LONGEST_NAME = 255  # bytes


def patiently(action: Callable[[], T]) -> T:
    """On Windows a viewer or a virus scanner that has a file open keeps others from changing it, for a moment."""
    for pause in PAUSES:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()


def fitted_name(stem: str, ending: str) -> str:
    """The two joined, with as much of `stem` as a file's name has room for."""
    while len(os.fsencode(stem + ending)) > _LONGEST_NAME:
        stem = stem[:-1]
    return stem + ending


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot make the folder {path} ({error.strerror}). Choose another.") from error


def cache_folder() -> Path:
    """For what is derived from a dataset, whose own folder is never written to."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "relation-detr")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:  # Windows only syncs a file that is open for writing
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which takes the place of `path` if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    make_folder(path.parent)
    # The hash keeps apart two long names that begin alike. Some writers choose a format by the suffix.
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]
    partial = path.with_name(f".partial-{digest}-{path.stem[:20]}{path.suffix[:20]}")
    try:
        yield partial
        patiently(lambda: flush_to_disk(partial))
        patiently(lambda: partial.replace(path))
    finally:
        with suppress(OSError):  # it would hide the first error
            partial.unlink(missing_ok=True)


def write_picture(path: Path, picture: "Image.Image", mark: bytes) -> None:
    """As PNG or else JPEG, by the suffix, with `mark` as its comment."""
    from PIL.PngImagePlugin import PngInfo

    encoded = io.BytesIO()  # straight to a full disk, Pillow writes half a JPEG and says nothing
    if path.suffix.lower() == ".png":
        (notes := PngInfo()).add_text("Comment", mark)
        picture.save(encoded, "PNG", pnginfo=notes, compress_level=3)
    else:
        picture.save(encoded, "JPEG", comment=mark, quality=92, subsampling=0)
    with replacing(path) as partial:
        partial.write_bytes(encoded.getvalue())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        # A file name that is no valid Unicode becomes an escape, which JSON reads back.
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with writing_csv(path, header) as add:
        for row in rows:
            add(row)


@contextmanager
def writing_csv(path: Path, header: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """For a spreadsheet: with the mark by which Excel knows UTF-8, and an apostrophe before a would-be formula."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    def add(row: Sequence[object]) -> None:
        writer.writerow(map(cell, row))

    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        add(header)
        yield add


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
