"""From the `data.*` keys to the drafts of a dataset's splits."""

from collections.abc import Mapping
from pathlib import Path

from detr.config import DataConfig
from detr.console import log
from detr.data.formats import coco, voc, yolo, yolo_config
from detr.data.formats.draft import Draft
from detr.data.formats.layout import images_in, label_files, split_named_in, suffix_of
from detr.errors import InputError

_WAYS_ON = (
    "There are three ways on:\n"
    "  get COCO (20 GB):     detr data download coco\n"
    "  use your own images:  set data.root=PATH\n"
    "  try it without data:  detr demo"
)


def read_drafts(config: DataConfig) -> tuple[list[Draft], bool]:
    """The splits, and whether they come from one annotation file that was named as the root."""
    root = Path(config.root).expanduser()
    if not config.train_annotations and not root.exists():
        raise InputError(f"There is no dataset at {root}. {_WAYS_ON}")
    labels, folders = _given(config, root, "annotations"), _given(config, root, "images")
    named = [
        _read_named(path, split, root, folders.get(split), config.format) for split, path in labels.items()
    ]
    if "train" in labels:
        return named, False
    if root.is_dir():
        detected = _read_folder(root, folders, config.format, skip=set(labels))
    elif suffix_of(root.name) in (".yaml", ".yml"):
        detected = yolo.read_described(root, folders)
    elif suffix_of(root.name) in (".json", ".xml") or config.format == "coco":
        split = split_named_in([root.absolute().parent.name, root.name]) or "train"
        lone = _read_named(
            root, "train" if named else split, _home(root), folders.get("train"), config.format
        )
        return [lone, *named], not named
    else:
        raise InputError(f"{root} is no dataset. Unpack it if it is an archive, and name the folder.")
    return [draft for draft in detected if draft.name not in labels] + named, False


def _read_folder(root: Path, folders: Mapping[str, Path], wanted: str, skip: set[str]) -> list[Draft]:
    listing = label_files(root)
    described = yolo_config.find_yaml(root, listing) if wanted in ("auto", "yolo") else None
    json_files = coco.find(root, listing) if wanted in ("auto", "coco") else []
    xml_files = voc.find(listing) if wanted in ("auto", "voc") else []
    text_files = wanted in ("auto", "yolo") and not described and yolo.find(listing)
    present = (("yolo", described), ("coco", json_files), ("voc", xml_files), ("yolo", text_files))
    formats = [name for name, found in present if found]
    if len(formats) > 1:
        log.warning(
            "%s has labels as %s. Reading %s; data.format chooses.", root, " and ".join(formats), formats[0]
        )
    if described:
        return yolo.read_described(described, folders)
    if json_files:
        return coco.read_folder(root, json_files, folders, skip)
    if xml_files:
        return voc.read_folder(root, xml_files, folders)
    if text_files:
        return yolo.read_folder(root, folders)
    kind = "COCO JSON, YOLO or Pascal VOC" if wanted == "auto" else wanted.upper()
    raise InputError(f"{root} holds no labels in {kind} form. {_WAYS_ON}")


def _read_named(path: Path, split: str, root: Path, images: Path | None, wanted: str) -> Draft:
    """One split from a COCO file, a VOC file or list, or a folder of VOC or YOLO labels."""
    if not (root.is_dir() and path.resolve().is_relative_to(root.resolve())):
        root = _home(path) if path.is_file() else path.absolute().parent
    if path.is_file():
        if suffix_of(path.name) == ".xml":
            return voc.read([path], split, root, images)
        if suffix_of(path.name) == ".txt":
            return voc.read_listed(path, voc.find(label_files(root)), split, root, images)
        return coco.read(path, split, root, images)
    if wanted in ("auto", "voc") and (files := voc.find(label_files(path))):
        return voc.read(files, split, root, images)
    if wanted in ("auto", "yolo") and yolo.find(label_files(path)):
        if images is None:
            raise InputError(
                f"{path} holds YOLO labels. Set data.{split}_images to the folder of their images."
            )
        pictures = [str(image) for image in images_in(images)]
        return yolo.read(pictures, split, images, yolo_config.find_names(path, root), {images: path})
    raise InputError(
        f"data.{split}_annotations must be a COCO file or a folder of VOC or YOLO labels, not {path}."
    )


def _given(config: DataConfig, root: Path, what: str) -> dict[str, Path]:
    """The paths set for each split. A relative one is looked for in the root first."""
    paths = {}
    for split in ("train", "val"):
        if text := getattr(config, f"{split}_{what}"):
            path = Path(text).expanduser()
            path = root / path if (root / path).exists() else path
            if not (path.is_dir() if what == "images" else path.exists()):
                raise InputError(f"data.{split}_{what} names {path}, which is not there. Correct the path.")
            paths[split] = path.absolute()
    return paths


def _home(file: Path) -> Path:
    """The dataset's folder, for one of its annotation files."""
    folder = file.absolute().parent
    for above in (folder, folder.parent):
        if above.name.lower() in ("annotations", "imagesets", "labels"):
            return above.parent
    return folder
