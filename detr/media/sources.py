"""From the files, folders and patterns that the user names to a list of images and videos."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from detr.errors import InputError
from detr.io.events import log
from detr.media.folders import walk
from detr.media.images import IMAGE_SUFFIXES, UNREAD_SUFFIXES
from detr.media.video import VIDEO_SUFFIXES, is_video

Paths = str | os.PathLike | Sequence[str | os.PathLike]

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | UNREAD_SUFFIXES


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    root: Path  # its output keeps the part of the path below this

    @property
    def is_video(self) -> bool:
        return is_video(self.path)


def find_sources(names: Paths) -> list[Source]:
    """Each file once, in the order named. A folder is searched with all those below it."""
    found: dict[str, Source] = {}
    for given in [names] if isinstance(names, str | os.PathLike) else names:
        name = os.fspath(given)
        sources = list(_expand(name))
        unread = {each.path for each in sources if each.path.suffix.lower() in UNREAD_SUFFIXES} - {Path(name)}
        if unread:
            log.warning(
                "Images of a kind that is not read are left out: %d, first %s. Convert them to JPEG, PNG or TIFF.",
                len(unread),
                min(unread),
            )
        if not (sources := [source for source in sources if source.path not in unread]):
            raise InputError(
                f"{name} has no images or videos. Their names should end in .jpg, .png, .mp4 or the like."
            )
        for source in sources:
            found.setdefault(os.path.realpath(source.path), source)
    return list(found.values())


def named_sources(files: Sequence[Path]) -> list[Source]:
    """Exactly these, which need not exist. Their outputs keep the folders that tell them apart."""
    shared = takewhile(
        lambda parts: len(set(parts)) == 1, zip(*(file.parent.parts for file in files), strict=False)
    )
    root = Path(*(parts[0] for parts in shared))
    return [Source(file, root if file.is_relative_to(root) else Path(file.anchor)) for file in files]


def _expand(name: str) -> Iterator[Source]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on a name like ~a.jpg)
    if name and path.is_dir():
        yield from (Source(file, path) for file in _inside(path))
    elif name and path.exists():
        yield Source(path, path.parent)
    # Patterns are expanded here because no Windows shell does it.
    elif matches := sorted(map(Path, glob.glob(str(path), recursive=True) if name else ())):  # noqa: PTH207
        root = Path(*takewhile(lambda part: not set(part) & set("*?["), path.parts))
        for match in matches:
            files = _inside(match) if match.is_dir() else [match]
            yield from (Source(file, root) for file in files if _is_media(file))
    elif "://" in name:
        raise InputError(f"{name} is a URL. Download it, and name the file.")
    else:
        raise InputError(f"Nothing is at {name!r}. Name an image, a video, a folder or a pattern.")


def _inside(top: Path) -> Iterator[Path]:
    return filter(_is_media, (folder / name for folder, names in walk(top) for name in names))


def _is_media(path: Path) -> bool:
    if path.suffix.lower() in (".ts", ".mts"):  # TypeScript has these suffixes too
        with suppress(OSError), path.open("rb") as file:
            return b"\0" in file.read(2**12)
    return path.suffix.lower() in _SUFFIXES
