"""Listing the files that a person would see in a folder."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from detr.media.images import HEIC_SUFFIXES, IMAGE_SUFFIXES


def walk(folder: Path, depth: int = 32, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in one order on every system. Links are followed, but not loops.

    Hidden files and folders are passed over: they hold thumbnails and macOS's `._` files.
    """
    if (real := folder.resolve()) in above:
        return
    for _, folders, files in islice(os.walk(folder), 1):
        yield folder, _without_heic_twins(sorted(name for name in files if name[0] != "."))
        for name in sorted(folders):
            if depth and name[0] != "." and name != "__MACOSX":
                yield from walk(folder / name, depth - 1, (*above, real))


def _without_heic_twins(names: list[str]) -> list[str]:
    """A HEIC photo beside its converted copy is no second image."""
    heic = {name for name in names if name.lower().endswith(HEIC_SUFFIXES)}
    if not heic:
        return names
    converted = {path.stem for path in map(Path, set(names) - heic) if path.suffix.lower() in IMAGE_SUFFIXES}
    return [name for name in names if name not in heic or Path(name).stem not in converted]
