"""The cache of downloaded models."""

import hashlib
import re
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from detr.io.fetching import fetch
from detr.io.files import make_folder


def cached(url: str) -> Path:
    """The file behind `url`, which is downloaded once."""
    from torch import hub

    name = re.sub(r"[^\w.-]", "_", urlsplit(url).path.rpartition("/")[2])[-100:]
    path = Path(hub.get_dir(), "relation-detr", f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}")
    if not path.is_file():
        make_folder(path.parent)
        with FileLock(f"{path}.lock"):  # a run's processes all ask at once
            if not path.is_file():
                fetch(url, path, "get the file by other means and name its path")
    return path
