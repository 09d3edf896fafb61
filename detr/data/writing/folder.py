"""A dataset's folder while it is being written."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from detr.errors import InputError, RunError
from detr.files import fitted_name, make_folder, write_picture

_UNFIT_IN_A_LIST = re.compile(r"^[#.\s]|\s$|[\x00-\x1f\x85\u2028\u2029\ud800-\udfff]")


def refuse_occupied(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already holds something. Name a new or empty folder.")


@contextmanager
def new_dataset(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose content goes into `folder` if the block succeeds."""
    refuse_occupied(folder)
    make_folder(folder)
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
            yield Path(partial)
            for made in list(Path(partial).iterdir()):
                made.rename(folder / made.name)
    except OSError as error:
        raise RunError(f"Cannot write {folder}: {error}") from error


class ImageFolder:
    """Each image gets a stem of its own, since most tools pair labels with images by that alone."""

    def __init__(self, path: Path) -> None:
        self.path, self._stems = path, {"classes"}  # YOLO's list of names would pass for that image's labels
        path.mkdir(parents=True)

    def copy(self, file: Path) -> Path:
        return shutil.copyfile(file, self._free_path(file.stem, file.suffix))

    def save(self, picture: Image.Image, stem: str, *, lossless: bool) -> Path:
        path = self._free_path(stem, ".png" if lossless else ".jpg")
        write_picture(path, picture, b"")
        return path

    def _free_path(self, stem: str, suffix: str) -> Path:
        stem = _UNFIT_IN_A_LIST.sub("_", stem)
        while (path := self.path / fitted_name(stem, suffix)).stem.casefold() in self._stems:
            stem = f"{len(self._stems)}_{stem}"
        self._stems.add(path.stem.casefold())
        return path
