"""Which of YOLO's label files belongs to which image."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from detr.data.formats.finder import folded, names_before_upload
from detr.data.formats.layout import child, images_in, split_named_in, suffix_of
from detr.data.formats.text import peek
from detr.data.formats.yolo_config import has_rows, is_names_file
from detr.errors import InputError
from detr.media.folders import walk

_SHAPES = re.compile(rb'<object[\s>]|"shapes"\s*:\s*\[\s*\{')  # of VOC and labelme


class LabelFiles:
    """Pairs images with their label files, listing each folder once."""

    def __init__(self, given: Mapping[Path, Path], apart: Mapping[str, list[Path]] | None = None) -> None:
        """`given` maps a folder of images to that of their labels. `apart` has the files in unusual places, by stem."""
        self._given, self._apart = given, apart or {}
        self._folders: dict[Path, dict[str, Path]] = {}
        self._uploads: dict[Path, dict[str, list[Path]]] = {}
        self._taken: set[Path] = set()

    def take(self, image: Path) -> Path | None:
        if image.parent not in self._folders:
            self._folders[image.parent] = next(filter(None, map(self.listed, self._places(image.parent))), {})
        files, stem = self._folders[image.parent], image.stem
        path = files.get(stem) or files.get(folded(stem)) or files.get(image.name)
        if path := path or self._renamed(image) or self._only(self._apart.get(stem.casefold(), []), image):
            self._taken.add(path)
        return path

    def other_labels(self, image: Path) -> Path | None:
        """A file of another format that is named after the image."""
        folders = filter(None, self._places(image.parent))
        files = (folder / (image.stem + suffix) for folder in folders for suffix in (".xml", ".json"))
        return next((path for path in files if _SHAPES.search(peek(path, 2**16))), None)

    def left_over(self) -> list[Path]:
        """Label files whose image is not there. One that only another split lists is not among them."""
        spare = {path for folder in self._folders for path in self._without_image(folder)}
        return sorted(filter(has_rows, spare - self._taken))

    def _without_image(self, folder: Path) -> list[Path]:
        names = {folded(name) for image in images_in(folder, depth=0) for name in (image.stem, image.name)}
        return sorted({path for path in self._folders[folder].values() if folded(path.stem) not in names})

    def _renamed(self, image: Path) -> Path | None:
        """Label Studio names the labels after its own copy of the image, or after its address."""
        if image.parent not in self._uploads:
            by_name = self._uploads[image.parent] = {}
            for path in self._without_image(image.parent):
                for name in set(map(folded, (plain := unquote(path.stem), *names_before_upload(plain)))):
                    by_name.setdefault(name, []).append(path)
        stem, by_name = folded(image.stem), self._uploads[image.parent]
        # Or the image is the tool's copy. Two names that differ only in their prefixes may be two dates.
        bare = [
            path
            for name in set(names_before_upload(stem))
            for path in by_name.get(name, ())
            if folded(path.stem) == name
        ]
        return self._only(by_name.get(stem) or bare, image)

    @staticmethod
    def _only(found: list[Path], image: Path) -> Path | None:
        if len(found) > 1:
            split = split_named_in(image.parent.parts)
            found = [path for path in found if split_named_in(path.parent.parts) == split] or found
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1]} may label {image}. Put its own beside it, under its name."
            )
        return found[0] if found else None

    def _places(self, folder: Path) -> list[Path | None]:
        for images, given in self._given.items():
            if folder.is_relative_to(images):
                return [given / folder.relative_to(images)]
        for above in (folder, *folder.parents):
            if above.name.lower() in ("images", "jpegimages", "image", "imgs"):
                if labels := child(above.parent, "labels", "label", "annotations"):
                    return [labels / folder.relative_to(above), folder]
                break
        return [folder, child(folder, "labels"), child(folder.parent, "labels")]

    @staticmethod
    def listed(folder: Path | None) -> dict[str, Path]:
        if folder is None:
            return {}
        names = [name for _, names in walk(folder, depth=0) for name in names if suffix_of(name) == ".txt"]
        files = {name[:-4]: path for name in names if not is_names_file(path := folder / name)}
        return {folded(stem): path for stem, path in files.items()} | files
