"""What a MODEL on the command line means."""

import re
from pathlib import Path

from detr.config.catalogue import PUBLISHED
from detr.errors import InputError, did_you_mean
from detr.weights.cache import cached
from detr.weights.file import load_weights
from detr.weights.importers import download, import_authors, import_huggingface
from detr.weights.trained import TrainedModel

_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".onnx")


def locate(source: str | Path) -> Path:
    """The local file, or Hugging Face folder, of a MODEL. A URL or a name is downloaded once."""
    text = str(source)
    if re.match(r"https?://", text):
        return cached(text)
    path = Path(text).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        return _in_folder(path)
    if (name := text.removesuffix(".pth")) in PUBLISHED:
        return locate(PUBLISHED[name].location)
    could_be_on_hub = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", text)
    if could_be_on_hub and not path.parent.is_dir() and path.suffix.lower() not in _SUFFIXES:
        return download(text)
    beside = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
    raise InputError(
        f"There is no model {text}.{did_you_mean(text, [*beside, *PUBLISHED])} Name a weights file, "
        "a run folder, a URL, a Hugging Face model, or one that `detr models` lists."
    )


def load_model(source: str | Path, *, backbone: str | None = None) -> TrainedModel:
    """Any MODEL but an exported one. `backbone` is the import path of the user's own, if it has one."""
    path = locate(source)
    if path.is_dir():
        return import_huggingface(path)
    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"{path} is an exported model, and this needs the weights from which it was exported."
        )
    return load_weights(path, backbone) if is_our_weights(path) else import_authors(path)


def is_our_weights(path: Path) -> bool:
    if path.is_dir():
        return False
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # the header's length, then its JSON
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error
    return is_safetensors or path.suffix.lower() == ".safetensors"


def _in_folder(folder: Path) -> Path:
    for name in ("best.safetensors", "last.safetensors"):
        if (folder / name).is_file():
            return folder / name
    if (folder / "config.json").is_file():
        return folder
    raise InputError(
        f"{folder} holds no best.safetensors, last.safetensors or Hugging Face config.json. "
        "Name a run that has been evaluated once, or a weights file."
    )
