"""Running a function on torch's own OpenMP threads. torch has no public API for that.

Those threads spin while idle, and would take the cores from a thread pool of ours. This module calls libgomp's
entry point, `GOMP_parallel`, which torch has loaded. Where that is absent, `available` is false.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import torch

_TeamWork = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _find_entry_point() -> Any:
    if sys.platform != "linux" or not torch.backends.openmp.is_available():
        return None
    parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = [_TeamWork, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


_gomp_parallel = _find_entry_point()
available = _gomp_parallel is not None


def run_on_each_thread(work: Callable[[], None], threads: int) -> None:
    """Returns when all have finished. `work` must not raise: an exception cannot pass through OpenMP."""
    _gomp_parallel(_TeamWork(lambda _: work()), None, threads, 0)
