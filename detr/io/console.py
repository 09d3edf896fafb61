"""What the user sees in a terminal or a log: messages, tables and progress. Text is never markup."""

import errno
import io
import logging
import os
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
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

T = TypeVar("T")

log = logging.getLogger("detr")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Whoever read the output has left, as `head` does. The work and its files matter more, and go on."""
        closed = [
            stream.fileno() for stream in (sys.stdout, sys.stderr) if os.path.sameopenfile(1, stream.fileno())
        ]
        with Path(os.devnull).open("wb") as nowhere:
            for number in closed:
                os.dup2(nowhere.fileno(), number)


_console = _Console(markup=False, emoji=False, highlight=False)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 20


def use_utf8() -> None:
    """A pipe on Windows would otherwise be cp1252."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def command(*words: object) -> str:
    """A command line for the user to copy, quoted for this system's shell."""
    texts = [str(word) for word in words]
    if sys.platform != "win32":
        return shlex.join(texts)
    plain = re.compile(r"[\w.:=/\\-]+")
    quoted = (subprocess.list2cmdline([text]) for text in texts)
    return " ".join(text if plain.fullmatch(text) or text.startswith('"') else f'"{text}"' for text in quoted)


def printable(text: str) -> str:
    """`text` with terminal controls, and what the output cannot encode, written as escapes."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = printable(("Warning: " if warning else "") + record.getMessage())
        try:
            _console.print(text, style="yellow" if warning else None, soft_wrap=True)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EIO):  # a closed pipe on Windows; a closed terminal
                raise
            _console.on_broken_pipe()


log.addHandler(_Printer())
log.setLevel(logging.INFO)
log.propagate = False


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
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Log a table whose first column holds names and whose others hold figures."""
    table = Table(box=box.MARKDOWN, show_edge=False, pad_edge=False)
    for column, header in enumerate(headers):
        table.add_column(Text(printable(header)), justify="right" if column else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    lines = _console.render_lines(table, _console.options.update_width(160), pad=False)
    text = "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)
    log.info("%s\n%s\n", f"\n{title}" if title else "", text)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


class Progress:
    """A bar with the time left; where the output is no terminal, a line now and then."""

    def __init__(self, title: str, total: int | None, done: int = 0) -> None:
        self._title, self.total, self._done, self._done_before = printable(title), total, done, done
        self._started = self._last_line = time.monotonic()
        self._live = _console.is_terminal and log.isEnabledFor(logging.INFO)
        self._bar = Bar(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[status]}", markup=False),
            console=_console,
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(self._title, total=total, completed=done, status="")

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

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
        status = f"{status}  {printable(note)}".rstrip()
        if self._live:
            self._bar.update(self._task, total=self.total, completed=self._done, status=status)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            log.info("%s %s", self._title, status)


def track(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    """Yield `items` under a `Progress`."""
    with Progress(title, total) as progress:
        for item in items:
            yield item
            progress.advance()
