"""COCO's run-length encoding: the lengths of a mask's runs of 0 and 1, column after column."""

import re
from typing import Any

import numpy as np
from pycocotools import mask as coco

Rle = dict[str, Any]  # "size" is [height, width], and "counts" the compressed runs, in bytes

_COMPRESSED = re.compile(rb"(?:[P-o]{0,6}[0-O])+")


def rle_of_runs(runs: np.ndarray, size: tuple[int, int]) -> Rle:
    return coco.frPyObjects({"size": list(size), "counts": runs.tolist()}, *size)


def rle_of_patch(patch: np.ndarray, corner: tuple[int, int], size: tuple[int, int]) -> Rle:
    """Of a picture that is empty but for the bool `patch` at `corner` (top, left). The rest is never drawn."""
    columns, rows = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    edges, times = np.unique((columns + corner[1]) * size[0] + rows + corner[0], return_counts=True)
    edges = edges[(times == 1) & (edges < size[0] * size[1])]  # a run may go on in the next column
    return rle_of_runs(np.diff(edges, prepend=0, append=size[0] * size[1]), size)


def runs_of(encoded: Any) -> np.ndarray | None:
    """From a file's RLE, compressed or not. None if it is unsound, on which pycocotools could hang or crash."""
    match encoded:
        case {"size": [int(height), int(width)], "counts": counts} if (
            height > 0 and 0 < height * width < 2**32
        ):
            counts = counts.encode("utf-8", "replace") if isinstance(counts, str) else counts
            if isinstance(counts, bytes) and _COMPRESSED.fullmatch(counts):
                runs = _expanded(counts)
            elif isinstance(counts, list) and all(type(n) is int and 0 <= n < 2**32 for n in counts):
                runs = np.array(counts, np.int64)
            else:
                return None
            return runs if (runs >= 0).all() and runs.sum() == height * width else None
    return None


def bitmap_of(rle: Rle) -> np.ndarray:
    """(height, width) bool."""
    return bitmap_of_runs(_expanded(rle["counts"]), rle["size"][::-1]).T


def bitmap_of_runs(runs: np.ndarray, shape: Any) -> np.ndarray:
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape)


def for_json(rle: Rle) -> dict[str, Any]:
    return {"size": list(rle["size"]), "counts": rle["counts"].decode("ascii")}


def _expanded(text: bytes) -> np.ndarray:
    """A number is signed, and has five bits in each letter. From the fourth on, it is added to the run two before."""
    letters = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(letters < 32)
    lengths = np.diff(ends, prepend=-1)
    starts = ends - lengths + 1
    shifts = 5 * (np.arange(len(letters)) - np.repeat(starts, lengths))
    runs = np.add.reduceat((letters & 31) << shifts, starts) - ((letters[ends] >> 4) << (5 * lengths))
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
