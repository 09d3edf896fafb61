"""The host's memory: how much there is, and what glibc does with that of freed tensors."""

import ctypes
import os
import platform
from pathlib import Path

import psutil

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_LARGE_BYTES, _USUAL_MAPS = 16 * 2**20, 65536
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def host_memory() -> float:
    """Bytes for each process on this machine. In a container, psutil reports the whole host's."""
    limits = [file.read_text(encoding="ascii").strip() for file in _CONTAINER_LIMITS if file.is_file()]
    total = min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit != "max")])
    return total / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def keep_freed_memory() -> None:
    """glibc maps and unmaps every large tensor, at a page fault for each 4 kB. Have it reuse them."""
    _set({_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1})


def return_large_blocks() -> None:
    """Pay those faults for the largest tensors, since the gaps between kept ones raise the peak."""
    _set({_MMAP_MAX: _USUAL_MAPS, _MMAP_THRESHOLD: _LARGE_BYTES})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
