"""From the bytes of a user's file to text, and to JSON values."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detr.errors import InputError

_NOT_SPACE = re.compile(r"\S")


def decode(data: bytes, path: Path, encoding: str | None = None) -> str:
    """The text in `encoding`; by default in UTF-8, -16 or -32, with or without a byte-order mark."""
    encoding = encoding or json.detect_encoding(data)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:  # a guess between GBK and cp1252 would garble names in silence
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: the text is not {encoding.upper()}. Save it as UTF-8."
        ) from None


def parse_json(text: str, path: Path) -> Iterator[Any]:
    """The one value of a JSON file, or each of those of a JSON Lines file."""
    text, decoder, end = text.rstrip("\x1a"), json.JSONDecoder(strict=False), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise invalid_json(path, error) from None
        except (RecursionError, ValueError):
            raise InputError(
                f"{path} is nested hundreds of levels deep, or has a number of thousands of digits. Export it again."
            ) from None
        yield value
    if not end:
        raise InputError(f"{path} is empty. Export it again, or remove it.")


def invalid_json(path: Path, error: json.JSONDecodeError) -> InputError:
    if not error.doc.strip():
        return InputError(f"{path} is empty. Export it again, or remove it.")
    return InputError(
        f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
        "Repair the file or export it again."
    )
