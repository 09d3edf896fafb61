"""Files from the Hugging Face hub. Its cache is shared with other programs, and only its own client changes it."""

from pathlib import Path

from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from detr.errors import RunError
from detr.io.checksums import Checksum

_TIMEOUT = 10  # seconds


def hub_file(repository: str, name: str) -> Path | None:
    """The cached file, or None if the repository has no such."""
    try:
        return Path(hf_hub_download(repository, name))
    except LocalEntryNotFoundError:  # the hub was not reached, so the file may well exist
        if try_to_load_from_cache(repository, name) is None:
            raise
        return None  # the cache remembers that it does not
    except EntryNotFoundError:
        return None


def hub_weights(repository: str, name: str = "model.safetensors") -> Path | None:
    """Likewise, and fetched once more if it is not what the hub publishes."""
    path = hub_file(repository, name)
    checksum = _published(repository, name) if path else None
    if path and checksum and not checksum.fits(path):
        path = Path(hf_hub_download(repository, name, force_download=True))
        if not checksum.fits(path):
            raise RunError(
                f"The download of {repository}/{name} is damaged: its sha256 is not the published one. "
                "Check any proxy or mirror, and run the command again."
            )
    return path


def _published(repository: str, name: str) -> Checksum | None:
    try:
        files = model_info(repository, files_metadata=True, timeout=_TIMEOUT).siblings or []
    except (
        Exception
    ):  # offline, or a mirror that serves only files; each release of the client has its own errors
        return None
    return next(
        (Checksum("sha256", file.lfs.sha256) for file in files if file.rfilename == name and file.lfs), None
    )
