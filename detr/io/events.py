"""What the library has to tell: messages, tables and progress, as records of the logger `detr`. It prints nothing."""

import io
import logging
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

T = TypeVar("T")

log = logging.getLogger("detr")
log.setLevel(log.level or logging.INFO)
bars = logging.getLogger("detr.bars")  # at the level INFO, it gets the changes of a `Progress`
bars.setLevel(logging.WARNING)
bars.propagate = False

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 20


def command(*words: object) -> str:
    """A command line for the user to copy, quoted for this system's shell."""
    texts = [str(word) for word in words]
    if sys.platform != "win32":
        return shlex.join(texts)
    plain = re.compile(r"[\w.:=/\\-]+")
    quoted = (subprocess.list2cmdline([text]) for text in texts)
    return " ".join(text if plain.fullmatch(text) or text.startswith('"') else f'"{text}"' for text in quoted)


def without_controls(text: str) -> str:
    """A terminal's controls are written as escapes."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


@contextmanager
def silenced(when: bool = True) -> Iterator[None]:
    """Hide messages and progress, as every process but the main one does."""
    level = log.level
    if when:
        log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Also append every message to a file."""
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    # Python shows warnings by itself only while there is no handler at all.
    added = [handler] if log.hasHandlers() or not logging.lastResort else [handler, logging.lastResort]
    for each in added:
        log.addHandler(each)
    try:
        yield
    finally:
        for each in added:
            log.removeHandler(each)
        handler.close()


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Log a table whose first column holds names and whose others hold figures."""
    table = Table(box=box.MARKDOWN, show_edge=False, pad_edge=False)
    for column, header in enumerate(headers):
        table.add_column(
            Text(without_controls(header)), justify="right" if column else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(without_controls(str(cell))) for cell in row))
    lines = Console(file=io.StringIO(), width=160).render_lines(table, pad=False)
    text = "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)
    log.info("%s\n%s\n", f"\n{title}" if title else "", text)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


class Progress:
    """A line with the time left now and then; or records for `bars`, of which the last has the status None."""

    def __init__(self, title: str, total: int | None, done: int = 0) -> None:
        self._title, self.total, self._done, self._done_before = title, total, done, done
        self._started = self._last_line = time.monotonic()
        self._is_a_bar = bars.isEnabledFor(logging.INFO) and log.isEnabledFor(logging.INFO)

    def __enter__(self) -> Self:
        self._change_bar("")
        return self

    def __exit__(self, *_: object) -> None:
        self._change_bar(None)

    def _change_bar(self, status: str | None) -> None:
        if self._is_a_bar:
            state = self._title, self._done, self.total, status
            bars.handle(
                logging.makeLogRecord({"name": bars.name, "levelno": logging.INFO, "progress": state})
            )

    def advance(self, count: int = 1, note: str = "", typical: bool = True) -> None:
        """The time left is estimated from the work since the last that was not `typical` of the rest."""
        self._done += count
        now = time.monotonic()
        if not typical:
            self._started, self._done_before = now, self._done
        status = f"{self._done}/{self.total}" if self.total else str(self._done)
        if self.total and self._done > self._done_before:
            pace = (now - self._started) / (self._done - self._done_before)
            status += f"  {duration(pace * max(0, self.total - self._done))} left"
        if now - self._last_line >= (0.2 if self._is_a_bar else _SECONDS_BETWEEN_LINES):
            self._last_line, status = now, f"{status}  {note}".rstrip()
            self._change_bar(status) if self._is_a_bar else log.info("%s %s", self._title, status)


def track(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    """Yield `items` under a `Progress`."""
    with Progress(title, total) as progress:
        for item in items:
            yield item
            progress.advance()
