"""Holding a downloaded file against the checksum that its publisher gives."""

import base64
import hashlib
import re
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from urllib.parse import urlsplit

from detr.errors import RunError


@dataclass(frozen=True)
class Checksum:
    algorithm: str
    value: str  # hexadecimal

    def fits(self, path: Path) -> bool:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.new(self.algorithm, usedforsecurity=False))
        return found.hexdigest() == self.value

    def check(self, path: Path, origin: str) -> None:
        """For a download of our own. One that fails is deleted, so that the next try fetches it anew."""
        if not self.fits(path):
            path.unlink()
            raise RunError(
                f"The download of {origin} is damaged: its {self.algorithm} is not the published one. "
                "It was deleted; run the command again."
            )


def published_checksum(url: str, headers: Message | None) -> Checksum | None:
    """From `#sha256=…` in the address, as pip has it; or from a header that describes the whole file."""
    if found := re.fullmatch(r"sha256=([0-9a-f]{64})", urlsplit(url).fragment.lower()):
        return Checksum("sha256", found[1])
    patterns = [
        ("sha256", "Repr-Digest", r"sha-256=:([\w+/]{43}=):"),
        ("md5", "x-ms-blob-content-md5", r"([\w+/]{22}==)"),  # GitHub's releases
        ("md5", "x-goog-hash", r"md5=([\w+/]{22}==)"),
    ]
    for algorithm, name, pattern in patterns:
        if headers and (found := re.search(pattern, " ".join(headers.get_all(name, [])), re.ASCII)):
            return Checksum(algorithm, base64.urlsafe_b64decode(found[1]).hex())
    return None
