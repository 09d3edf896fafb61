"""Compiling a kernel on first use, and running it on torch's threads."""

import ctypes
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import torch

# Multiplications and additions may fuse. The rest of fast math would assume that there are no NaNs.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
_TeamWork = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

helper: Any = numba.njit(forceinline=True, **_OPTIONS)


def kernel(signature: str) -> Callable[[Callable], Callable]:
    """Compile for one signature, so that processes which fill the cache together all write the same entry.

    Numba renews an entry when the kernel's own file changes, and overlooks the files that it imports.
    """

    def compiled(function: Callable) -> Callable:
        try:
            return numba.njit(signature, cache=True, **_OPTIONS)(function)
        except (
            RuntimeError,
            OSError,
            EOFError,
            pickle.UnpicklingError,
        ):  # no folder to write, or a torn file
            return numba.njit(signature, **_OPTIONS)(function)

    return compiled


def run_tasks(task: Callable[[int], object], count: int) -> None:
    """Call `task(0)` … `task(count - 1)`, in any order, on as many threads as torch uses."""
    waiting = iter(range(count))
    errors: list[BaseException] = []

    def work(_: object = None) -> None:
        try:
            for index in waiting:
                task(index)
        except BaseException as error:  # Ctrl-C too: nothing can be raised through OpenMP
            errors.append(error)

    threads = torch.get_num_threads()
    if min(threads, count) <= 1:
        work()
    elif _openmp_parallel is not None:
        _openmp_parallel(_TeamWork(work), None, threads, 0)
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(min(threads, count) - 1):
                pool.submit(work)
            work()
    if errors:
        raise errors[0]


def _find_openmp() -> Callable | None:
    """The entry to torch's OpenMP team, whose idle threads spin and would take the cores from any others."""
    if sys.platform != "linux" or not torch.backends.openmp.is_available():
        return None
    parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = [_TeamWork, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


_openmp_parallel = _find_openmp()
