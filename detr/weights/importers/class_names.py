"""The classes of another project's model, from the names that it gives its rows, or from where it was published."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from detr.config.catalogue import COCO_FILE_MD5S, COCO_FILE_NAMES, PUBLISHED
from detr.io.events import log
from detr.structures.classes import UNUSED, Classes

_NO_CLASS = ("N/A", "__background__")
_COCO_BY_ID = tuple(
    UNUSED if name in _NO_CLASS else name
    for name in FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
)
_COCO_IDS = tuple(number for number, name in enumerate(_COCO_BY_ID) if name)
_COCO = Classes(tuple(_COCO_BY_ID[number] for number in _COCO_IDS), _COCO_IDS)
# Many models on the hub spell six of COCO's classes as Darknet does.
_DARKNET = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}


def named_classes(names: Sequence[str], rows: int) -> Classes:
    """A class's id is its row, unless they are COCO's 80. A model may have more rows than names."""
    if tuple(_DARKNET.get(name, name) for name in names) == _COCO.names and (coco := _coco(rows)):
        return coco
    used = [UNUSED if name in _NO_CLASS else name for name in names]
    return Classes(tuple((used + [UNUSED] * rows)[:rows]), tuple(range(rows)))


def unnamed_classes(rows: int, source: Path) -> Classes:
    """Their number does not tell: any dataset may have 80 classes."""
    coco = _coco(rows)
    if coco and _is_published_for_coco(source):
        return coco
    hint = " If it is a published model for COCO, give the file its published name again." if coco else ""
    log.warning("%s names no classes. They are called by their numbers.%s", source, hint)
    return named_classes([str(row) for row in range(rows)], rows)


def _is_published_for_coco(file: Path) -> bool:
    sources = [each.source for each in PUBLISHED.values() if each.trained_on.endswith("COCO")]
    # Our cache puts a hash before a file's name, and a browser a number after it.
    name = re.sub(r"^[0-9a-f]{12}-| ?\(\d+\)(?=\.pth$)", "", file.name)
    if name in {*COCO_FILE_NAMES, *(source.rpartition("/")[2] for source in sources if "://" in source)}:
        return True
    if any(
        str(file) == try_to_load_from_cache(source, file.name) for source in sources if "://" not in source
    ):
        return True
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
    return digest.hexdigest() in COCO_FILE_MD5S


def _coco(rows: int) -> Classes | None:
    """A row for each class, or for each id."""
    if rows == len(_COCO_BY_ID):
        return Classes(_COCO_BY_ID, tuple(range(rows)))
    return _COCO if rows == len(_COCO) else None
