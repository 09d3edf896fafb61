"""Writing drawn pictures and videos. They never replace an input, or a file that was not drawn here."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from PIL import Image

from detr.io.files import fitted_name, make_writable_folder, replacing, write_picture
from detr.io.outputs import file_identity
from detr.media.sources import Source
from detr.media.video import writing_video

# In every picture and video that we write, so that a later run may replace it.
_MARK = b"Drawn by detr predict"
_JPEG_SIDE = 65500


class Drawings:
    """A folder of drawn pictures and videos, named after their sources."""

    def __init__(self, folder: Path, sources: Sequence[Source], others: Iterable[Path]) -> None:
        make_writable_folder(folder)
        self._folder = folder
        self._taken = {file_identity(path) for path in (*others, *(source.path for source in sources))}

    def save(self, source: Source, picture: Image.Image, page: int | None = None) -> None:
        suffix = source.path.suffix
        if suffix.lower() == ".png" or max(picture.size) > _JPEG_SIDE:
            suffix = ".png"
        elif suffix.lower() not in (".jpg", ".jpeg"):
            suffix = ".jpg"
        write_picture(
            self._free_path(source, suffix, "" if page is None else f"-page{page:04d}"), picture, _MARK
        )

    @contextmanager
    def filming(self, source: Source, rate: float) -> Iterator[Callable[..., None]]:
        with replacing(self._free_path(source, ".mp4")) as partial:
            with writing_video(partial, rate) as add:
                yield add
            with partial.open("ab") as file:  # an MP4 box of the type that players skip
                file.write((8 + len(_MARK)).to_bytes(4, "big") + b"free" + _MARK)

    def _free_path(self, source: Source, suffix: str, tag: str = "") -> Path:
        parts = [part for part in source.path.relative_to(source.root).parts if part != ".."]
        wanted = self._folder.joinpath(*parts)
        endings = (tag + (f"-{number}" if number > 1 else "") + suffix for number in count(1))
        paths = (wanted.with_name(fitted_name(wanted.stem, ending)) for ending in endings)
        path = next(
            path
            for path in paths
            if file_identity(path) not in self._taken and (not os.path.lexists(path) or was_drawn(path))
        )
        self._taken.add(file_identity(path))
        return path


def was_drawn(path: Path) -> bool:
    """Whether `Drawings` wrote this file."""
    try:
        with path.open("rb") as file:
            head = file.read(128)
            file.seek(-len(_MARK), os.SEEK_END)
            return _MARK in head or file.read() == _MARK
    except OSError:
        return False
