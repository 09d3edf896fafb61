"""The classes of another project's model, from the names that it gives its rows, or from their number."""

from collections.abc import Sequence
from pathlib import Path

from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from detr.console import log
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
    if coco := _coco(rows):
        log.warning("%s names no classes. It has %d, so they are taken to be COCO's.", source, rows)
        return coco
    log.warning("%s names no classes. They are called by their numbers.", source)
    return named_classes([str(row) for row in range(rows)], rows)


def _coco(rows: int) -> Classes | None:
    """A row for each class, or for each id."""
    if rows == len(_COCO_BY_ID):
        return Classes(_COCO_BY_ID, tuple(range(rows)))
    return _COCO if rows == len(_COCO) else None
