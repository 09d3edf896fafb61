"""Decoding pictures while the model works."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def read_ahead(read: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> Iterator[Result]:
    """`map(read, jobs)`, with `threads` results in the making.

    Pillow decodes and resizes outside the interpreter's lock. So threads do as well as processes, start at
    once in every epoch, and need no `__main__` guard.
    """
    if not threads:
        yield from map(read, jobs)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for job in jobs:
            pending.append(pool.submit(read, job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
