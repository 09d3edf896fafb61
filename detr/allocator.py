"""Telling glibc what to do with the memory of freed tensors. Other C libraries are left as they are."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_LARGE_BYTES, _USUAL_MAPS = 16 * 2**20, 65536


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
