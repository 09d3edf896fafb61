"""Printing the library's events: lines of text, and in a terminal bars. Text is never markup."""

import errno
import io
import logging
import os
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from detr.io.events import bars, log, without_controls


def print_events() -> None:
    """From now on, print messages, tables and progress as the command line does."""
    if not any(isinstance(handler, _Lines) for handler in log.handlers):
        console = _Console(markup=False, emoji=False, highlight=False)
        log.addHandler(_Lines(console))
        log.propagate = False
        if console.is_terminal:
            bars.addHandler(_Bars(console))
            bars.setLevel(logging.INFO)


def use_utf8() -> None:
    """A pipe on Windows would otherwise be cp1252."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def printable(text: str) -> str:
    """`text` with terminal controls, and what the output cannot encode, written as escapes."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return without_controls(text).encode(encoding, "backslashreplace").decode(encoding)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Whoever read the output has left, as `head` does. The work and its files matter more, and go on."""
        closed = [
            stream.fileno() for stream in (sys.stdout, sys.stderr) if os.path.sameopenfile(1, stream.fileno())
        ]
        with Path(os.devnull).open("wb") as nowhere:
            for number in closed:
                os.dup2(nowhere.fileno(), number)


class _Lines(logging.Handler):
    def __init__(self, console: _Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = printable(("Warning: " if warning else "") + record.getMessage())
        try:
            self._console.print(text, style="yellow" if warning else None, soft_wrap=True)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EIO):  # a closed pipe on Windows; a closed terminal
                raise
            self._console.on_broken_pipe()


class _Bars(logging.Handler):
    def __init__(self, console: _Console) -> None:
        super().__init__()
        title, status = (TextColumn(f"{{task.fields[{name}]}}", markup=False) for name in ("title", "status"))
        self._bars = Progress(
            title, BarColumn(bar_width=20), status, console=console, transient=True, refresh_per_second=2
        )
        self._open: dict[str, TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        title, done, total, status = record.__dict__["progress"]
        if title not in self._open:
            self._open[title] = self._bars.add_task("", title=printable(title), status="")
            self._bars.start()
        self._bars.update(self._open[title], total=total, completed=done, status=printable(status or ""))
        if status is None:
            self._bars.remove_task(self._open.pop(title))
        if not self._open:
            self._bars.stop()
