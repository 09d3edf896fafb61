"""From what `data.root` names to the drafts of its splits."""

from pathlib import Path

from detr.config import DataConfig
from detr.data.formats import coco, voc
from detr.data.formats.draft import Draft
from detr.data.formats.layout import split_named_in
from detr.errors import InputError


def read_drafts(config: DataConfig) -> tuple[list[Draft], bool]:
    """The splits, and whether the root is one annotation file."""
    root = Path(config.root).expanduser()
    if not root.exists():
        raise InputError(
            f"There is no dataset at {root}. There are three ways on:\n"
            "  get COCO (20 GB):     detr data download coco\n"
            "  use your own images:  set data.root=PATH\n"
            "  try it without data:  detr demo"
        )
    if root.is_file():
        home = root.parent.parent if root.parent.name.lower() == "annotations" else root.parent
        return [coco.read(root, split_named_in([root.parent.name, root.name]) or "train", home)], True
    if files := coco.find(root):
        return coco.read_folder(root, files), False
    if files := voc.find(root):
        return voc.read_folder(root, files), False
    raise InputError(f"{root} holds no labels in COCO JSON, YOLO or Pascal VOC form.")
