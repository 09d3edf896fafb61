"""Checking what a message names, however it is worded."""

import logging
import re
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from detr.errors import InputError
from detr.io.events import log

_PATH = re.compile(r"\S*[/\\]\S*")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?")


@dataclass
class Not:
    fact: object


def names(subject, *facts):
    """Whether a message or an error has every fact, in any order.

    A fact is a number, a whole word or name, the type of an error that led to this one, a tuple of alternatives, or
    `Not` one of these.
    """
    return all(_has(subject, fact) for fact in facts)


def _has(subject, fact):
    match fact:
        case Not():
            return not _has(subject, fact.fact)
        case tuple():
            return any(_has(subject, each) for each in fact)
        case type():
            return subject is not None and (isinstance(subject, fact) or _has(subject.__context__, fact))
        case int() | float():  # the digits of a temporary folder do not count
            numbers = _NUMBER.findall(_PATH.sub("", str(subject)))
            return fact in [float(each.replace(",", "")) for each in numbers]
    return bool(re.search(rf"(?<!\w){re.escape(str(fact))}(?!\w)", str(subject)))


@contextmanager
def refused(*facts, kind=InputError):
    with pytest.raises(kind) as raised:
        yield
    assert names(raised.value, *facts), f"{raised.value!r} should have {facts}"


@contextmanager
def logged(level=logging.INFO):
    """The messages of this level and above."""
    lines, handler = [], logging.Handler(level)
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    try:
        yield lines
    finally:
        log.removeHandler(handler)


def warned():
    return logged(logging.WARNING)
