"""Loading a MODEL, whoever wrote it."""

from pathlib import Path

from detr.errors import InputError
from detr.weights.file import load_weights
from detr.weights.importers import import_authors, import_huggingface
from detr.weights.locating import locate
from detr.weights.trained import TrainedModel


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
