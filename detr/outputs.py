"""Where results may go. An output never replaces an input or another output."""

import os
from collections.abc import Iterable
from pathlib import Path

from detr.errors import InputError
from detr.files import make_writable_folder
from detr.media.images import IMAGE_SUFFIXES
from detr.media.video import VIDEO_SUFFIXES

_PRECIOUS = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".safetensors", ".pth", ".onnx", ".xml", ".yaml", ".yml"}


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before the work is done, files that cannot be written or whose writing would lose something."""
    reading, writing = {file_identity(path) for path in inputs}, set()
    for path in outputs:
        if file_identity(path) in writing:
            raise InputError(f"Two outputs would be written to {path}. Name another file for one.")
        writing.add(file_identity(path))
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a device. Name a file to write.")
        if file_identity(path) in reading or (path.exists() and _holds_data(path)):
            raise InputError(
                f"{path} holds images, labels, weights or another input. Name another file to write."
            )
        make_writable_folder(path.parent)


def file_identity(path: Path) -> str:
    return os.path.realpath(path).casefold()  # many file systems ignore case


def _holds_data(path: Path) -> bool:
    if path.suffix.lower() in _PRECIOUS:
        return True
    content = path.read_bytes().replace(b"\0", b"")  # so that UTF-16 is searched too
    return b'"categories"' in content and b'"file_name"' in content
