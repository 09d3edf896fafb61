"""Reading label files as editors and tools save them, within limits."""

import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detr.errors import InputError
from detr.io.text import decode, parse_json

MAX_JSON_BYTES = 16 * 2**30
MAX_TEXT_BYTES = 2**30
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Check the path.")
        if path.stat().st_size > limit:
            raise InputError(
                f"{path} is larger than {limit // 2**20:,} MiB, the limit for its kind. Split it."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def peek(path: Path, size: int) -> bytes:
    """A file's first bytes, or its last if `size` is negative, with ASCII legible in any encoding."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size + size) if size < 0 else 0)
            return file.read(abs(size)).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    except OSError:
        return b""


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return decode(read_bytes(path, limit), path).rstrip("\x1a")  # how DOS ends a file


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are neither blank nor comments, stripped, with their numbers."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(place, line) for place, line in lines if line and line[0] != "#"]


def json_values(path: Path) -> Iterator[Any]:
    return parse_json(read_text(path), path)


def class_name(text: str) -> str:
    """One spelling for names that look the same, which would otherwise be two classes."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\0", "").split())


def lone_cell(line: str) -> str:
    """A line of a list, less the quotes and the empty cells that a spreadsheet saves with it."""
    line = line.strip().strip(",;\t ")
    return line[1:-1].replace('""', '"') if _QUOTED.fullmatch(line) else line


def number(value: Any) -> float:
    """A number that may be written as text; NaN if it is none."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def coordinate(text: str, where: object) -> float:
    """A number that may have a decimal comma."""
    if "," in text and _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise InputError(
            f"{where}: the comma in {text} may mark decimals or thousands. Write it with a point."
        )
    return number(text.replace(",", "."))


def is_set(value: Any) -> bool:
    """A flag written as 1, "1", true or "True"."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")
