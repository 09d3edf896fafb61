"""A download that goes on where it broke off, and appears under its name only when it is whole."""

import shutil
import time
from email.message import Message
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from detr.errors import InputError, RunError
from detr.io.checksums import published_checksum
from detr.io.events import Progress
from detr.io.files import patiently, write_text

ATTEMPTS = 4  # in a row that bring nothing new
PAUSE = 2.0  # seconds between them
_MEGABYTE = 10**6


def fetch(url: str, path: Path, other_way: str) -> None:
    """`other_way` ends the message of a failure, after "or"."""
    partial, version = path.with_name(f"{path.name}.part"), path.with_name(f"{path.name}.version")
    partial.touch()
    failures, furthest = 0, partial.stat().st_size
    while True:
        try:
            headers = _continue(url, partial, version)
            break
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code in (401, 403, 404):
                raise InputError(
                    f"Cannot download {url} ({error}). Check the address, or {other_way}."
                ) from error
            size = partial.stat().st_size
            failures, furthest = 0 if size > furthest else failures + 1, max(size, furthest)
            if failures >= ATTEMPTS:
                raise RunError(
                    f"Cannot download {url} ({error}). Run the command again to go on, or {other_way}."
                ) from error
            time.sleep(PAUSE * failures)
    version.unlink(missing_ok=True)
    if checksum := published_checksum(url, headers):
        checksum.check(partial, url)
    patiently(lambda: partial.replace(path))


def _continue(url: str, partial: Path, version: Path) -> Message | None:
    """Returns the headers of the answer that completed the file."""
    have = partial.stat().st_size
    headers = {"Range": f"bytes={have}-"} if have else {}
    if have and version.exists() and (known := version.read_text(encoding="utf-8")):
        headers["If-Range"] = known  # a file that has changed since comes whole
    try:
        response = urlopen(Request(url, headers=headers), timeout=60)
    except HTTPError as error:
        if error.code == 416:  # nothing is left to send; reading it will show whether the file is sound
            return None
        raise
    with response:
        if response.status != 206:
            have = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {have}-"):
            partial.write_bytes(b"")
            raise HTTPException("the server sent another part than was asked for")
        coming = response.length or 0
        need_room(partial.parent, coming)
        total = (have + coming) // _MEGABYTE if coming else None
        title = f"Downloading {partial.stem}, MB"
        with (
            partial.open("ab" if have else "wb") as file,
            Progress(title, total, have // _MEGABYTE) as progress,
        ):
            write_text(version, response.headers.get("ETag") or response.headers.get("Last-Modified") or "")
            while chunk := response.read(_MEGABYTE):
                file.write(chunk)
                progress.advance()
            if file.tell() < have + coming:
                raise IncompleteRead(b"", have + coming - file.tell())
    return response.headers


def need_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{folder} needs {size / 1e9:.1f} GB more and has {free / 1e9:.1f} GB free. "
            "Make room and run the command again."
        )
