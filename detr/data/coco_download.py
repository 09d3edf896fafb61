"""Getting COCO 2017: which archives it takes, and unpacking that trusts no name."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from detr.errors import InputError, RunError
from detr.io.events import log, track
from detr.io.fetching import fetch, need_room
from detr.io.files import make_folder

COCO_SITE = "http://images.cocodataset.org"
MAX_EXPANSION = 100  # unpacked bytes for each byte of an archive; COCO's JSON has about 3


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
                fetch(f"{site.rstrip('/')}/{address}", archive, "name a --mirror")
            _unpack(archive, lacking, folder)
            archive.unlink()
    if not any(work.iterdir()):
        work.rmdir()
    log.info("COCO is in %s.", folder)


def _is_there(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(path.iterdir()))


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
            need_room(archive.parent, size)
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
