"""From the name that a label file gives to the image that it means."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from detr.data.formats.layout import is_remote, split_named_in, stem_of, suffix_of
from detr.media.folders import walk
from detr.media.images import IMAGE_SUFFIXES

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts one before each file's name


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()  # macOS stores accents apart from their letters


def names_before_upload(stem: str) -> list[str]:
    """What a file may have been called before Label Studio stored it, which also turns spaces into underscores."""
    bare = _UPLOAD_PREFIX.sub("", stem)
    return [] if bare == stem else [bare, bare.replace("_", " ")]


class ImageFinder:
    """Looks in the likely `folders` first, then anywhere under `root`."""

    def __init__(self, root: Path, folders: Iterable[Path], split: str) -> None:
        self.root, self._split = root.absolute(), split
        self._folders = [
            f"{folder.absolute()}{os.sep}" for folder in dict.fromkeys(folders) if folder.is_dir()
        ]

    def for_split(self, split: str) -> "ImageFinder":
        return ImageFinder(self.root, map(Path, self._folders), split)

    def find(self, name: str) -> list[str]:
        return [file] if (file := self.exact(name)) else self.search(name)

    def exact(self, name: str) -> str | None:
        """The file that is where its name says."""
        native = name.replace("\\", "/").replace("/", os.sep)
        if native.startswith(os.sep) and is_remote(native, self.root):
            return None
        # Outside Windows, a backslash may be a part of the name.
        for spelling in dict.fromkeys((native, name)):
            for folder in ("",) if os.path.isabs(spelling) else self._folders:  # noqa: PTH117
                if os.path.isfile(folder + spelling):  # noqa: PTH113 (Paths would triple the time)
                    return folder + spelling
        return None

    def search(self, name: str) -> list[str]:
        """The files that fit `name` best, when its folders, letter case or extension are off."""
        served = unquote(name.partition("?d=")[2])  # Label Studio's address of a local file
        plain = served or unquote(name.partition("?")[0])
        for spelling in (served or name, plain, *names_before_upload(stem_of(plain))):
            if candidates := self._by_stem.get(folded(stem_of(spelling))):
                fits = [self._fit(spelling, *candidate) for candidate in candidates]
                best = max(fits)
                return [str(Path(*found)) for found, fit in zip(candidates, fits, strict=True) if fit == best]
        return []

    def _fit(self, name: str, folder: Path, file: str) -> tuple[int, ...]:
        *wanted, wanted_file = name.replace("\\", "/").split("/")
        shared = 0
        for one, other in zip(reversed(wanted), reversed(folder.parts), strict=False):
            if folded(one) != folded(other):
                break
            shared += 1
        likely = f"{folder}{os.sep}" in self._folders
        return shared, likely, folded(file) == folded(wanted_file), file == wanted_file

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[Path, str]]]:
        folders = [
            (folder, split_named_in(folder.relative_to(self.root).parts), images)
            for folder, names in walk(self.root)
            if not folder.name.startswith("Segmentation")  # VOC's masks have their images' names
            and (images := [name for name in names if suffix_of(name) in IMAGE_SUFFIXES])
        ]
        # Where this split has a folder of its own, a namesake in another split's is another picture.
        has_own = any(split == self._split for _, split, _ in folders)
        index: dict[str, list[tuple[Path, str]]] = {}
        for folder, split, images in folders:
            if not has_own or split in (self._split, None):
                for name in images:
                    index.setdefault(folded(stem_of(name)), []).append((folder, name))
        return index
