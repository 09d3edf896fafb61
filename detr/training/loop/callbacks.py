"""The user's functions that watch a run, and may stop it."""

import multiprocessing
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from detr.errors import InputError


@dataclass(kw_only=True)
class Event:
    """What a callback is given, after each logged step and each evaluation."""

    kind: Literal["step", "evaluation"]
    step: int
    epoch: float
    metrics: dict[str, Any]  # the line of metrics.jsonl: loss, its terms and lr; or the twelve COCO figures
    folder: Path  # the run's
    _stops: bool = field(default=False, repr=False)

    def stop(self) -> None:
        """End the run here. It is still evaluated and saved, and can be resumed."""
        self._stops = True


Listener = Callable[[Event], bool]
"""Returns whether the run is to stop."""


class Callbacks:
    """A listener. An error in a callback stops the run in good order, and is raised afterwards."""

    def __init__(self, callbacks: Iterable[Callable[[Event], object]]) -> None:
        self._callbacks: list[Any] = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        self._error: BaseException | None = None
        if not all(map(callable, self._callbacks)):
            raise InputError("callbacks must be a list of functions, each of which takes one event.")

    def __call__(self, event: Event) -> bool:
        try:
            for callback in self._callbacks if self._error is None else ():
                callback(event)
        except (Exception, SystemExit) as error:
            self._error = error
        return event._stops or self._error is not None

    @contextmanager
    def listening(self, *, to_other_processes: bool) -> Iterator[Listener]:
        """The callbacks always run in this process, so they need not pickle, and their side effects are seen."""
        if to_other_processes and self._callbacks:
            with _relayed(self) as listener:
                yield listener
        else:
            yield self
        if self._error is not None:
            raise self._error


@dataclass(frozen=True)
class _Relay:
    connection: Connection

    def __call__(self, event: Event) -> bool:
        self.connection.send(event)
        return self.connection.recv()


@contextmanager
def _relayed(listener: Listener) -> Iterator[Listener]:
    ours, theirs = multiprocessing.get_context("spawn").Pipe()
    done = threading.Event()

    def answer() -> None:
        while not done.is_set():
            if ours.poll(0.1):
                ours.send(listener(ours.recv()))

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    with ours, theirs:
        try:
            yield _Relay(theirs)
        finally:
            done.set()
            thread.join()
