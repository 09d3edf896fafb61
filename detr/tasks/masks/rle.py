"""COCO's run-length encoding: the lengths of a mask's runs of 0 and 1, column after column."""

import re
from typing import Any

import numpy as np
from pycocotools import mask as coco

Rle = dict[str, Any]  # "size" is [height, width], and "counts" the compressed runs, in bytes

_COMPRESSED = re.compile(r"(?:[P-o]{0,6}[0-O])+")


def rle_of_runs(runs: np.ndarray, size: tuple[int, int]) -> Rle:
    return coco.frPyObjects({"size": list(size), "counts": runs.tolist()}, *size)


def rle_of_patch(patch: np.ndarray, corner: tuple[int, int], size: tuple[int, int]) -> Rle:
    """Of a picture that is empty but for the bool `patch` at `corner` (top, left). The rest is never drawn."""
    columns, rows = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    edges, times = np.unique((columns + corner[1]) * size[0] + rows + corner[0], return_counts=True)
    edges = edges[(times == 1) & (edges < size[0] * size[1])]  # a run may go on in the next column
    return rle_of_runs(np.diff(edges, prepend=0, append=size[0] * size[1]), size)


def checked_rle(written: Any) -> Rle | None:
    """From a file's RLE, compressed or not. None if it is unsound, on which pycocotools could hang or crash."""
    try:
        counts, (height, width) = written["counts"], np.array(written["size"], float).tolist()
        if isinstance(counts, str):
            runs = runs_of(counts.encode("ascii")) if _COMPRESSED.fullmatch(counts) else np.zeros(0)
        else:
            runs = np.array(counts, float).reshape(len(counts))
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
    numbers = np.append(runs, (height, width))
    if not (
        ((numbers >= 0) & (numbers == numbers.round())).all() and 0 < runs.sum() == height * width < 2**32
    ):
        return None
    return rle_of_runs(runs.astype(np.int64), (int(height), int(width)))


def bitmap_of(rle: Rle) -> np.ndarray:
    """(height, width) bool."""
    runs = runs_of(rle["counts"])
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(rle["size"][::-1]).T


def patch_of(rle: Rle) -> tuple[np.ndarray, tuple[int, int]]:
    """The inverse of `rle_of_patch`: the smallest patch, and its top and left. The work grows with its width."""
    left, top, width, height = coco.toBbox(rle).astype(int).tolist()
    column = rle["size"][0]
    ends = runs_of(rle["counts"]).cumsum().clip(left * column, (left + width) * column)
    pixels = np.repeat(np.arange(len(ends)) % 2 == 1, np.diff(ends, prepend=left * column))
    return pixels.reshape(width, column).T[top : top + height], (top, left)


def for_json(rle: Rle) -> dict[str, Any]:
    return {"size": list(rle["size"]), "counts": rle["counts"].decode("ascii")}


def runs_of(text: bytes) -> np.ndarray:
    """A number is signed, and has five bits in each letter. From the fourth on, it is added to the run two before."""
    letters = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(letters < 32)
    lengths = np.diff(ends, prepend=-1)
    starts = ends - lengths + 1
    shifts = 5 * (np.arange(len(letters)) - np.repeat(starts, lengths))
    runs = np.add.reduceat((letters & 31) << shifts, starts) - ((letters[ends] >> 4) << (5 * lengths))
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
