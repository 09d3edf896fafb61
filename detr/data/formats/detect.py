"""From the `data.*` keys to the drafts of a dataset's splits."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detr.config import DataConfig
from detr.config.data import placeholder
from detr.data.formats.draft import Draft
from detr.data.formats.foreign import refuse_any_foreign, refuse_foreign
from detr.data.formats.layout import Listing, label_files, split_named_in, suffix_of
from detr.data.formats.reader import DatasetRequest, Reader, SplitRequest, format_names, readers, readers_of
from detr.errors import InputError
from detr.io.events import log
from detr.tasks import ShapeTask

_ANY_SUFFIX = "coco"  # the format of a label file whose suffix no reader claims
_LIST_SUFFIX = ".txt"  # a list of names can stand for a split, but is no dataset by itself
_WAYS_ON = (
    "There are three ways on:\n"
    "  get COCO (20 GB):     detr data download coco\n"
    "  use your own images:  set data.root=PATH\n"
    "  try it without data:  detr demo"
)


def read_drafts(
    config: DataConfig, given: Sequence[Draft] = (), tasks: Sequence[ShapeTask] = ()
) -> tuple[list[Draft], bool]:
    """The splits of the first root, and whether there is one, from an annotation file that was named as the root.

    `given` are splits from Python, which take the place of the root's.
    """
    root = Path(config.roots[0]).expanduser()
    if not config.train_annotations and not root.exists():
        raise InputError(f"There is no dataset at {root}. {_ways_on(root, 'Check the path.')}")
    read_already = [draft.name for draft in given]
    paths, folders = (_given(config, root, what, read_already) for what in ("annotations", "images"))
    named = list(given)
    for split, path in paths.items():
        own = SplitRequest(path, split, root, folders.get(split), tasks)
        named.append(_own_part(_read_split(own, config.format), path))
    labels = {*paths, *read_already}
    if "train" in labels:
        return named, False
    request, suffix = DatasetRequest(root, folders, frozenset(labels), tasks), suffix_of(root.name)
    if root.is_dir():
        detected = _read_folder(request, config.format)
    elif reader := next((each for _, each in readers() if suffix in each.dataset_suffixes), None):
        detected = reader.read_dataset(root, request)
    elif config.format == _ANY_SUFFIX or (suffix != _LIST_SUFFIX and _readers_of_files(suffix, "auto")):
        split = split_named_in([root.absolute().parent.name, root.name]) or "train"
        own = SplitRequest(
            root, "train" if named else split, home_of(root), folders.get("train"), tasks, folders
        )
        lone = _read_split(own, config.format)
        parts = [part for part in lone.by_subset(folders) if part.name not in labels]
        return [*parts, *named], len(parts) == 1 and not named
    else:
        refuse_foreign(root)
        raise InputError(f"{root} is no dataset. Unpack it if it is an archive, and name the folder.")
    return [draft for draft in detected if draft.name not in labels] + named, False


def has_labels(folder: Path) -> bool:
    """Whether there are labels of any format in or below `folder`."""
    listing = label_files(folder)
    return any(reader.find(folder, listing) for _, reader in readers())


def formats_in(root: Path, listing: Listing, wanted: str = "auto") -> dict[str, tuple[Reader, Any]]:
    """By name and precedence, each format in the folder, with its reader and what that found."""
    present: dict[str, tuple[Reader, Any]] = {}
    for name, reader in readers(wanted):
        if name not in present and (found := reader.find(root, listing)):
            present[name] = reader, found
    return present


def _read_folder(request: DatasetRequest, wanted: str) -> list[Draft]:
    root, listing = request.root, label_files(request.root)
    if not (present := formats_in(root, listing, wanted)):
        refuse_any_foreign(listing)
        *others, last = (readers_of(name)[0].title for name in format_names())
        kind = f"{', '.join(others)} or {last}" if wanted == "auto" else readers_of(wanted)[0].title
        remedy = "Export them in such a form. `detr label` has a model label bare photos."
        if empty := _empty_label_file(listing):
            remedy = f"{empty} is empty: export it again."
        raise InputError(f"{root} holds no labels in {kind} form. {_ways_on(root, remedy)}")
    first = next(iter(present))
    if len(present) > 1:
        log.warning(
            "%s has labels as %s. Reading %s; data.format chooses.", root, " and ".join(present), first
        )
    reader, found = present[first]
    return reader.read_dataset(found, request)


def _read_split(request: SplitRequest, wanted: str) -> Draft:
    """One split, from the file or folder of its labels."""
    path, root = request.labels, request.root
    if not (root.is_dir() and path.resolve().is_relative_to(root.resolve())):
        request = replace(request, root=home_of(path) if path.is_file() else path.absolute().parent)
    if path.is_file():
        suffix = suffix_of(path.name)
        # The suffix outranks data.format, which may be meant for the dataset's other splits.
        candidates = _readers_of_files(suffix, wanted) or _readers_of_files(suffix, "auto")
        claiming = [reader for reader in candidates if reader.find(path.parent, [(path.parent, [path.name])])]
        if not claiming and suffix != _LIST_SUFFIX:
            refuse_foreign(path)
        for reader in claiming or candidates or readers_of(_ANY_SUFFIX):
            if reader.read_split:
                return reader.read_split([path], request)
    listing = label_files(path)
    for _, reader in readers(wanted):
        if reader.read_split and reader.split_folders and (found := reader.find(path, listing)):
            return reader.read_split(found, request)
    raise InputError(
        f"data.{request.split}_annotations must be a file or a folder of labels, and {path} has none. "
        "Correct the path."
    )


def _own_part(draft: Draft, path: Path) -> Draft:
    """Of a file that was named for one split, and itself assigns its images to that and others."""
    parts = {part.name: part for part in draft.by_subset({})}
    if len(parts) == 1 or draft.name not in parts:
        return draft
    log.info("%s holds %s. Reading only its %s images.", path, " and ".join(parts), draft.name)
    return replace(parts[draft.name], problems=draft.problems)


def _empty_label_file(listing: Listing) -> Path | None:
    suffixes = {suffix for _, reader in readers() for suffix in reader.split_suffixes}
    files = (folder / name for folder, names in listing for name in names if suffix_of(name) in suffixes)
    return next((path for path in files if path.is_file() and not path.stat().st_size), None)


def _ways_on(root: Path, remedy: str) -> str:
    """The download is offered only to someone who has asked for COCO, as the shipped configs do."""
    return _WAYS_ON if re.fullmatch(r"(ms)?[-_]?coco[-_]?(2017)?", root.name, re.IGNORECASE) else remedy


def _readers_of_files(suffix: str, wanted: str) -> list[Reader]:
    return [reader for _, reader in readers(wanted) if suffix in reader.split_suffixes]


def _given(config: DataConfig, root: Path, what: str, but: Sequence[str]) -> dict[str, Path]:
    """The paths set for each split. A relative one is looked for in the root first."""
    paths = {}
    for split in ("train", "val"):
        if split not in but and (text := getattr(config, f"{split}_{what}")):
            if text == placeholder(split):
                raise InputError(
                    f"This run had its {split} split from Python. To go on with it, call "
                    f"detr.train(RUN, {split}_data=dataset). To score it, name a dataset with --data, or call "
                    "detr.evaluate(RUN, dataset)."
                )
            path = Path(text).expanduser()
            path = root / path if (root / path).exists() else path
            if not (path.is_dir() if what == "images" else path.exists()):
                raise InputError(f"data.{split}_{what} names {path}, which is not there. Correct the path.")
            paths[split] = path.absolute()
    return paths


def home_of(file: Path) -> Path:
    """The dataset's folder, for one of its annotation files."""
    folder = file.absolute().parent
    for above in (folder, folder.parent):
        if above.name.lower() in ("annotations", "imagesets", "labels"):
            return above.parent
    return folder
