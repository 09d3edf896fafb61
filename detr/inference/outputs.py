"""Where results go. An output never replaces an input, another output, or a picture not drawn here."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from detr.data.images import IMAGE_SUFFIXES
from detr.errors import InputError
from detr.files import make_writable_folder, replacing
from detr.inference.sources import Source
from detr.inference.video import VIDEO_SUFFIXES, writing_video

_MARK = (
    b"Drawn by detr predict"  # in every picture and video that we write, so that a later run may replace it
)
_JPEG_SIDE = 65500
_PRECIOUS = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".safetensors", ".pth", ".onnx", ".xml", ".yaml", ".yml"}


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before the work is done, files that cannot be written or whose writing would lose something."""
    reading, writing = {_identity(path) for path in inputs}, set()
    for path in outputs:
        if _identity(path) in writing:
            raise InputError(f"Two outputs would be written to {path}. Name another file for one.")
        writing.add(_identity(path))
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a device. Name a file to write.")
        if _identity(path) in reading or (path.exists() and _holds_data(path)):
            raise InputError(
                f"{path} holds images, labels, weights or another input. Name another file to write."
            )
        make_writable_folder(path.parent)


@contextmanager
def writing_list(path: Path) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a function that adds an item to a JSON list, so that the list is never in memory."""
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        written = count()

        def add(item: dict[str, Any]) -> None:
            file.write((",\n" if next(written) else "\n") + json.dumps(item, ensure_ascii=False))

        file.write("[")
        yield add
        file.write("\n]\n")


class Drawings:
    """A folder of drawn pictures and videos, named after their sources."""

    def __init__(self, folder: Path, sources: Sequence[Source], others: Iterable[Path]) -> None:
        make_writable_folder(folder)
        self._folder = folder
        self._taken = {_identity(path) for path in (*others, *(source.path for source in sources))}

    def save(self, source: Source, picture: Image.Image) -> None:
        suffix = source.path.suffix
        settings: dict[str, Any]
        if suffix.lower() == ".png" or max(picture.size) > _JPEG_SIDE:
            (notes := PngInfo()).add_text("Comment", _MARK)
            suffix, settings = ".png", {"format": "PNG", "pnginfo": notes, "compress_level": 3}
        else:
            suffix = suffix if suffix.lower() in (".jpg", ".jpeg") else ".jpg"
            settings = {"format": "JPEG", "comment": _MARK, "quality": 92, "subsampling": 0}
        with replacing(self._free_path(source, suffix)) as partial:
            picture.save(partial, **settings)

    @contextmanager
    def filming(self, source: Source, rate: float) -> Iterator[Callable[[Image.Image], None]]:
        with replacing(self._free_path(source, ".mp4")) as partial:
            with writing_video(partial, rate) as add:
                yield add
            with partial.open("ab") as file:  # an MP4 box of the type that players skip
                file.write((8 + len(_MARK)).to_bytes(4, "big") + b"free" + _MARK)

    def _free_path(self, source: Source, suffix: str) -> Path:
        parts = [part for part in source.path.relative_to(source.root).parts if part != ".."]
        wanted = self._folder.joinpath(*parts)
        paths = (wanted.with_name(f"{wanted.stem}{f'-{n}' if n > 1 else ''}{suffix}") for n in count(1))
        path = next(
            path
            for path in paths
            if _identity(path) not in self._taken and (not os.path.lexists(path) or was_drawn(path))
        )
        self._taken.add(_identity(path))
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


def _identity(path: Path) -> str:
    return os.path.realpath(path).casefold()  # many file systems ignore case


def _holds_data(path: Path) -> bool:
    if path.suffix.lower() in _PRECIOUS:
        return True
    content = path.read_bytes().replace(b"\0", b"")  # so that UTF-16 is searched too
    return b'"categories"' in content and b'"file_name"' in content
