"""What the names of a dataset's files and folders mean."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from detr.media.folders import walk
from detr.media.images import IMAGE_SUFFIXES

Listing = list[tuple[Path, list[str]]]

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset", "训练集"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "minival", "验证集"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "测试集"), "test"),
    "trainval": "trainval",
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\d_a-zA-Z]+")


def usual_name(name: str) -> str:
    """`val` for `Validation` or `val2017`, and so on. Any other name stays."""
    return _SPLITS.get(name.casefold().rstrip("0123456789"), name)


def split_named_in(parts: Iterable[str]) -> str | None:
    """The split that the last telling word of a path stands for."""
    for part in reversed(list(parts)):
        if found := [_SPLITS[word] for word in map(str.casefold, _WORD.findall(part)) if word in _SPLITS]:
            return "trainval" if found[-2:] == ["train", "val"] else found[-1]
    return None


def split_of(path: Path, root: Path) -> str | None:
    """The split of a file or folder, by its path below `root`, or else by a root called `valid`."""
    below = path.relative_to(root).parts if path.is_relative_to(root) else (path.name,)
    return split_named_in(below) or _SPLITS.get(usual_name(root.absolute().name))


def with_sister_files(found: list[Path], listing: Listing) -> list[Path]:
    """Add the files whose paths differ from these only in the split: an empty `val.json` looks like nothing."""

    def pattern(path: Path) -> str:
        return _WORD.sub(lambda word: "*" if word[0].casefold() in _SPLITS else word[0], str(path))

    patterns, suffixes = set(map(pattern, found)), {suffix_of(path.name) for path in found}
    files = (folder / name for folder, names in listing for name in names if suffix_of(name) in suffixes)
    sisters = [path for path in files if pattern(path) in patterns and split_named_in(path.parts) != "test"]
    return list(dict.fromkeys([*found, *sisters]))


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def stem_of(name: str) -> str:
    """A file's name without its folders, in either system's spelling, and without an image's extension."""
    name = name.replace("\\", "/").rpartition("/")[2]
    return name[: name.rfind(".")] if suffix_of(name) in IMAGE_SUFFIXES else name


def is_remote(path: str, root: Path) -> bool:
    """Whether a label file names a network share outside the dataset. Windows would log in to look at it."""
    return path.replace("\\", "/").startswith("//") and not Path(path).is_relative_to(root)


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` in `folder`, in any letter case."""
    present = {path.name.casefold(): path for path in sorted(folder.iterdir())} if folder.is_dir() else {}
    return next((present[name.casefold()] for name in names if name.casefold() in present), None)


def label_files(root: Path, depth: int = 32) -> Listing:
    """What `walk` finds, less the images: one pass over the disk that serves every format's search."""
    return [
        (folder, [name for name in names if suffix_of(name) not in IMAGE_SUFFIXES])
        for folder, names in walk(root, depth)
    ]


def images_in(root: Path, depth: int = 32) -> Iterator[Path]:
    for folder, names in walk(root, depth):
        yield from (folder / name for name in names if suffix_of(name) in IMAGE_SUFFIXES)
