"""A `.pth` file from the authors of Relation-DETR, D-FINE or RF-DETR. Its tensors' names tell which."""

from pathlib import Path

from detr.weights.importers import realtime, relation_detr, rf_detr
from detr.weights.importers.converted import Foreign, converted_by
from detr.weights.importers.tensors import has, read_file
from detr.weights.trained import TrainedModel


def import_authors(path: Path) -> TrainedModel:
    tensors, settings = read_file(path)
    if has(tensors, "backbone.0.projector"):
        convert, kind = rf_detr.convert, "RF-DETR"
    elif has(tensors, "encoder.fpn_blocks"):
        convert, kind = realtime.convert, "D-FINE"
    else:
        convert, kind = relation_detr.convert, "Relation-DETR, D-FINE or RF-DETR"
    foreign = Foreign(path=path, tensors=tensors, settings=settings)
    return converted_by(convert, foreign, f"{kind} in the authors' layout").model(path)
