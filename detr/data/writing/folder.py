"""A dataset's folder while it is being written."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from detr.data.formats.finder import folded
from detr.data.formats.yolo_config import NAME_FILES
from detr.errors import InputError, RunError
from detr.io.files import fitted_name, make_folder, write_picture
from detr.media.images import IMAGE_SUFFIXES

_PARTIAL = ".partial-"  # a killed command leaves such a folder, which no reader enters
# In a list of names, or on Windows.
_UNFIT = re.compile(r'^[#.\s]|\s$|[\\<>:"|?*\x00-\x1f\x85\u2028\u2029\ud800-\udfff]')


def refuse_occupied(folder: Path) -> None:
    if folder.exists() and (
        not folder.is_dir() or any(not each.name.startswith(_PARTIAL) for each in folder.iterdir())
    ):
        raise InputError(f"{folder} already holds something. Name a new or empty folder.")


@contextmanager
def new_dataset(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose content goes into `folder` if the block succeeds."""
    refuse_occupied(folder)
    make_folder(folder)
    try:
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=folder) as partial:
            yield Path(partial)
            for made in list(Path(partial).iterdir()):
                made.rename(folder / made.name)
    except OSError as error:
        raise RunError(f"Cannot write {folder}: {error}") from error


class ImageFolder:
    """Each image gets a stem of its own, since most tools pair labels with images by that alone."""

    def __init__(self, path: Path) -> None:
        # The labels of an image with one of these names would pass for YOLO's list of classes.
        self.path, self._stems = path, {Path(name).stem for name in NAME_FILES}
        path.mkdir(parents=True)

    def copy(self, file: Path) -> Path:
        # Images are listed by their suffix, and decoded by their content.
        stem, suffix = (
            (file.stem, file.suffix) if file.suffix.lower() in IMAGE_SUFFIXES else (file.name, ".jpg")
        )
        return shutil.copyfile(file, self._free_path(stem, suffix))

    def save(self, picture: Image.Image, stem: str, *, lossless: bool) -> Path:
        path = self._free_path(stem, ".png" if lossless else ".jpg")
        write_picture(path, picture, b"")
        return path

    def _free_path(self, stem: str, suffix: str) -> Path:
        stem = _UNFIT.sub("_", stem)
        while folded((path := self.path / fitted_name(stem, suffix)).stem) in self._stems:
            stem = f"{len(self._stems)}_{stem}"
        self._stems.add(folded(path.stem))
        return path
