"""Compiling a kernel on first use, and running it on torch's threads."""

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import torch

from detr.ops.cpu import openmp

# Multiplications and additions may fuse. The rest of fast math would assume that there are no NaNs.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}

helper: Any = numba.njit(forceinline=True, **_OPTIONS)


def kernel(signature: str) -> Callable[[Callable], Callable]:
    """Compile for one signature, so that processes which fill the cache together all write the same entry.

    Numba renews an entry when the kernel's own file changes, and overlooks the files that it imports.
    """

    def compiled(function: Callable) -> Callable:
        try:
            return numba.njit(signature, cache=True, **_OPTIONS)(function)
        # No folder to write, or a torn file.
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            return numba.njit(signature, **_OPTIONS)(function)

    return compiled


def run_tasks(task: Callable[[int], object], count: int) -> None:
    """Call `task(0)` … `task(count - 1)`, in any order, on as many threads as torch uses."""
    waiting = iter(range(count))
    errors: list[BaseException] = []

    def work() -> None:
        try:
            for index in waiting:
                task(index)
        except BaseException as error:  # Ctrl-C too: nothing can be raised through OpenMP
            errors.append(error)

    threads = torch.get_num_threads()
    if min(threads, count) <= 1:
        work()
    elif openmp.available:
        openmp.run_on_each_thread(work, threads)
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(min(threads, count) - 1):
                pool.submit(work)
            work()
    if errors:
        raise errors[0]
