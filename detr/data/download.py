"""Getting COCO 2017: a download that goes on where it broke off, and unpacking that trusts no name."""

import re
import shutil
import time
import zipfile
import zlib
from collections.abc import Sequence
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from detr.console import Progress, log, track
from detr.errors import InputError, RunError
from detr.files import make_folder, write_text

COCO_SITE = "http://images.cocodataset.org"
MAX_EXPANSION = 100  # unpacked bytes for each byte of an archive; COCO's JSON has about 3
ATTEMPTS = 4  # in a row that bring nothing new
PAUSE = 2.0  # seconds between them
_MEGABYTE = 10**6


def download_coco(folder: Path, splits: Sequence[str], site: str = COCO_SITE) -> None:
    """Fetch what `folder` lacks of these splits. What is there is never replaced."""
    if not re.match(r"https?://[^/]", site):
        raise InputError(f"The mirror {site} is no web address. It must begin with http:// or https://.")
    archives = {f"zips/{split}2017.zip": [f"{split}2017"] for split in splits}
    # The labels come last, so that an unfinished folder is not taken for a dataset.
    archives["annotations/annotations_trainval2017.zip"] = [
        f"annotations/instances_{s}2017.json" for s in splits
    ]
    work = folder / ".download"
    make_folder(work)
    for address, parts in archives.items():
        if lacking := [part for part in parts if not _is_there(folder / part)]:
            archive = work / address.rpartition("/")[2]
            if not archive.exists():
                _fetch(f"{site.rstrip('/')}/{address}", archive)
            _unpack(archive, lacking, folder)
            archive.unlink()
    if not any(work.iterdir()):
        work.rmdir()
    log.info("COCO is in %s.", folder)


def _is_there(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(path.iterdir()))


def _fetch(url: str, path: Path) -> None:
    partial, version = path.with_suffix(".part"), path.with_suffix(".version")
    partial.touch()
    failures, furthest = 0, partial.stat().st_size
    while True:
        try:
            _continue(url, partial, version)
            break
        except (OSError, HTTPException) as error:
            size = partial.stat().st_size
            failures, furthest = 0 if size > furthest else failures + 1, max(size, furthest)
            if failures >= ATTEMPTS or (isinstance(error, HTTPError) and error.code in (401, 403, 404)):
                raise RunError(
                    f"Cannot download {url} ({error}). Run the command again to go on, or name a --mirror."
                ) from error
            time.sleep(PAUSE * failures)
    partial.replace(path)
    version.unlink(missing_ok=True)


def _continue(url: str, partial: Path, version: Path) -> None:
    have = partial.stat().st_size
    headers = {"Range": f"bytes={have}-"} if have else {}
    if have and version.exists() and (known := version.read_text(encoding="utf-8")):
        headers["If-Range"] = known  # a file that has changed since comes whole
    try:
        response = urlopen(Request(url, headers=headers), timeout=60)
    except HTTPError as error:
        if error.code == 416:  # nothing is left to send; unpacking will show whether the file is sound
            return
        raise
    with response:
        if response.status != 206:
            have = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {have}-"):
            partial.write_bytes(b"")
            raise HTTPException("the server sent another part than was asked for")
        coming = response.length or 0
        _need_room(partial.parent, coming)
        total = (have + coming) // _MEGABYTE if coming else None
        title = f"Downloading {partial.stem}.zip, MB"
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


def _unpack(archive: Path, parts: list[str], folder: Path) -> None:
    """Only files with COCO's kind of name, in or at `parts`, are written. Each part appears whole."""
    wanted = re.compile(f"({'|'.join(map(re.escape, parts))})(/[0-9]+\\.jpg)?")
    staging = archive.with_suffix(".unpacked")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as opened:
            members = [member for member in opened.infolist() if wanted.fullmatch(member.filename)]
            size = sum(member.file_size for member in members)
            if size > MAX_EXPANSION * archive.stat().st_size:
                raise zipfile.BadZipFile(f"it would unpack to {size:,} bytes")
            _need_room(archive.parent, size)
            for member in track(members, f"Unpacking {archive.name}", len(members)):
                opened.extract(member, staging)
        if absent := [part for part in parts if not (staging / part).exists()]:
            raise zipfile.BadZipFile(f"it lacks {absent[0]}")
        for part in parts:
            make_folder((folder / part).parent)
            if (folder / part).is_dir():
                (folder / part).rmdir()  # it is empty, and Windows would not rename onto it
            (staging / part).rename(folder / part)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        archive.unlink()
        raise RunError(
            f"{archive.name} is damaged ({error}) and was deleted. Run the command again."
        ) from error
    except OSError as error:
        raise RunError(f"Cannot unpack {archive} ({error}). Run the command again to go on.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _need_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{folder.parent} needs {size / 1e9:.1f} GB more and has {free / 1e9:.1f} GB free. "
            "Make room and run the command again, or choose another --output."
        )
