"""The errors that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(Exception):
    """A mistake in what the user gave (exit status 2). The message names the cause and the remedy."""


class RunError(Exception):
    """Sound input, but the work failed for a reason that we can state (exit status 1)."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest choice; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in one of ours."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return line.split(". ")[0][:200].rstrip(".")


def some_of(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
