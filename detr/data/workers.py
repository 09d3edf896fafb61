"""Processes that make batches, and that live exactly as long as they are wanted."""

import atexit
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from detr.errors import InputError, RunError
from detr.structures.batch import Batch

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ALIGNMENT = 64


class Workers:
    """Calls `make` on orders in `count` processes, which are started at the first use and then kept."""

    def __init__(self, make: Callable[[Any], Batch], count: int, start_method: str, pin: bool) -> None:
        if start_method == "auto":
            start_method = "fork" if sys.platform == "linux" else "spawn"
        if start_method not in multiprocessing.get_all_start_methods():
            raise InputError(
                f"This system cannot start workers by {start_method}. Set data.start_method=auto."
            )
        self._make, self._count, self._start_method, self._pin = make, count, start_method, pin
        self._orders = _Orders()
        self._loader: DataLoader | None = None
        self._processes: set[BaseProcess] = set()
        self._is_waiting = False
        self._earlier_handler: Any = None

    def run(self, orders: Iterable[Any]) -> Iterator[Batch]:
        """The orders' batches in order. A new run ends the one before."""
        self._orders.current = orders
        with self._watching():
            self._results: Iterator[Batch | InputError] = (
                self._start() if self._loader is None else iter(self._loader)
            )
        while self._orders.current is orders:
            with self._watching():
                result = next(self._results, None)
            if result is None:
                return
            if isinstance(result, InputError):
                raise result
            yield _with_targets(result, torch.from_numpy)

    def close(self) -> None:
        if self._loader is None:
            return
        atexit.unregister(self.close)
        if self._earlier_handler is not None and _can_watch():
            signal.signal(signal.SIGCHLD, self._earlier_handler)
        self._orders.current, self._results, self._loader = (), iter(()), None  # torch ends the workers now,
        self._farewell.send_bytes(b"")  # unless a traceback still holds its iterator

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Around each wait for the workers. A death is reported only here, where the trainer can still save."""
        self._is_waiting = True
        try:
            self._raise_if_one_ended()
            yield
        except (RuntimeError, OSError, EOFError) as error:
            self._is_waiting = False
            # A batch whose maker has just died cannot be fetched from it, which can fail in many ways.
            ended = wait([process.sentinel for process in self._processes], 1)
            if ended or str(error).startswith("DataLoader worker"):
                raise self._failure() from None
            raise
        finally:
            self._is_waiting = False

    def _raise_if_one_ended(self, *_: object) -> None:
        if self._is_waiting and not all(process.is_alive() for process in self._processes):
            raise self._failure()

    def _failure(self) -> RunError:
        self._is_waiting = False
        status = next((process.exitcode for process in self._processes if process.exitcode is not None), None)
        self._farewell.send_bytes(b"")  # the others may wait for a lock that it held
        cause = "Most likely"
        if status is None or status >= 0:  # not killed
            cause = 'A script must call detr.train under `if __name__ == "__main__":`. Or else'
        return RunError(
            f"A loading worker ended{'' if status is None else f' (exit status {status})'}. {cause} memory or "
            "/dev/shm ran out: lower data.workers or data.cache_gb. data.workers=0 loads without workers."
        )

    def _start(self) -> Iterator[Batch | InputError]:
        context = multiprocessing.get_context(self._start_method)
        self._listener, self._farewell = context.Pipe(duplex=False)
        context.Lock()  # starts the resource tracker now, since that would release the signals below
        with warnings.catch_warnings(), _signals_held(self._start_method != "forkserver"):
            warnings.filterwarnings("ignore", "This DataLoader will create")
            work = _Work(self._make, self._listener)
            self._loader = DataLoader(
                work,
                batch_size=None,
                sampler=self._orders,
                num_workers=self._count,
                collate_fn=_unchanged,
                pin_memory=self._pin,
                worker_init_fn=work.settle,
                multiprocessing_context=context,
                generator=torch.Generator(),  # or it would draw from the global one
                persistent_workers=True,
            )
            atexit.register(self.close)  # multiprocessing's own SIGTERM at exit would be ignored
            others = set(multiprocessing.active_children())
            self._earlier_handler = signal.getsignal(signal.SIGCHLD) if _can_watch() else None
            results = iter(self._loader)
            self._processes = set(multiprocessing.active_children()) - others
        if _can_watch():  # in place of torch's, which raises wherever the trainer is, even amid an update
            signal.signal(signal.SIGCHLD, self._raise_if_one_ended)
        return results


class _Orders:
    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


class _Work(Dataset):
    """A worker's side. If it is pickled, its arrays go into shared memory, once for all workers.

    That also keeps the pickle smaller than a pipe's buffer, so spawned workers start side by side.
    """

    def __init__(self, make: Callable[[Any], Batch], listener: Connection) -> None:
        self._make: Callable[[Any], Batch] | None = make
        self._listener = listener
        self._shared: tuple[torch.Tensor, list[slice]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._shared = self._shared or _share(self._make)
        return {**vars(self), "_make": None}

    def __getitem__(self, order: Any) -> Batch | InputError:
        if self._make is None:
            assert self._shared
            memory, (head, *buffers) = self._shared[0].numpy(), self._shared[1]
            self._make = pickle.loads(memory[head].data, buffers=[memory[part].data for part in buffers])
        try:
            # Each tensor would get shared memory of its own, and be handed over on a connection of its own.
            return _with_targets(self._make(order), torch.Tensor.numpy)
        except InputError as error:  # raised here, torch would wrap it in a traceback
            return InputError(str(error))

    def settle(self, _: int) -> None:
        # The trainer answers these signals by finishing its step and saving, for which it needs its batches.
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        threading.Thread(target=self._end_with_parent, daemon=True).start()

    def _end_with_parent(self) -> None:
        parent = multiprocessing.parent_process()
        assert parent
        wait([parent.sentinel, self._listener])
        os._exit(0)


def _with_targets(batch: Batch, change: Callable[[Any], Any]) -> Batch:
    return replace(batch, targets=[each.map(change) for each in batch.targets])


def _share(value: Any) -> tuple[torch.Tensor, list[slice]]:
    """`value` pickled into shared memory, and where in it the pickle and each array lie."""
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    parts = [
        np.frombuffer(part, np.uint8) for part in [memoryview(head), *(buffer.raw() for buffer in buffers)]
    ]
    starts = np.cumsum([0, *(len(part) + -len(part) % _ALIGNMENT for part in parts)]).tolist()
    places = [slice(start, start + len(part)) for start, part in zip(starts, parts, strict=False)]
    memory = torch.empty(starts[-1], dtype=torch.uint8).share_memory_()
    for place, part in zip(places, parts, strict=True):
        memory.numpy()[place] = part
    return memory, places


def _can_watch() -> bool:
    """Otherwise torch finds a dead worker after waiting some seconds for it."""
    return hasattr(signal, "SIGCHLD") and threading.current_thread() is threading.main_thread()


def _unchanged(result: Any) -> Any:
    return result


@contextmanager
def _signals_held(wanted: bool) -> Iterator[None]:
    """Children inherit this, which protects them in the seconds before they can ignore the signals."""
    if not wanted or not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
