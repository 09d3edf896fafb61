"""Where the MODEL of a command lies. An export on disk is found without torch."""

import re
from pathlib import Path

from detr.config.catalogue import PUBLISHED
from detr.errors import InputError, did_you_mean
from detr.weights.cache import cached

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
        from detr.weights.importers import download

        return download(text)
    beside = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
    raise InputError(
        f"There is no model {text}.{did_you_mean(text, [*beside, *PUBLISHED])} Name a weights file, "
        "a run folder, a URL, a Hugging Face model, or one that `detr models` lists."
    )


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
