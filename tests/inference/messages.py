"""Holding a message to the files, keys, flags and numbers that it names, whatever its wording."""

import re


def naming(*things, but=()):
    """A pattern for a text that names all of `things`, in any order, and none of `but`."""
    wanted = "".join(f"(?=.*{_alone(each)})" for each in things)
    return rf"(?s)\A{wanted}" + "".join(f"(?!.*{_alone(each)})" for each in but)


def lines_naming(text, *things, but=()):
    return [line for line in text.splitlines() if re.search(naming(*things, but=but), line)]


def warnings_naming(text, *things, but=()):
    return [line for line in lines_naming(text, *things, but=but) if line.startswith("Warning: ")]


def _alone(thing):
    """Not as a part of a longer word; and a number not as a part of a path or of another number."""
    if isinstance(thing, int | float):
        return rf"(?<![\w./\\-]){re.escape(str(thing))}(?![\w/\\]|\.\w)"
    return rf"(?<!\w){re.escape(str(thing))}(?!\w)"
