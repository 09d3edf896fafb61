"""A model's whole way of predicting, beside its tensors."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from detr.structures.classes import Classes
from detr.structures.preprocessing import Preprocessing
from detr.structures.tiling import SMALLEST_TILE, Tiling


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    """Weights files and exports store this. Validation, `eval`, `predict` and calibration all follow it."""

    classes: Classes
    preprocessing: Preprocessing
    threshold: float | None = None  # the score with the best F1 on the validation split
    class_thresholds: dict[str, float] = field(default_factory=dict)  # likewise, by class name
    tiling: Tiling | None = None
    nms: float | None = None  # the IoU above which the weaker of two boxes of a class is dropped

    def to_json(self) -> dict[str, Any]:
        values = asdict(self) | {"preprocessing": self.preprocessing.to_json()}
        return {
            key: value for key, value in values.items() if value is not None or key not in ("tiling", "nms")
        }

    @classmethod
    def from_json(cls, header: Mapping[str, Any]) -> Self:
        """Raises KeyError, TypeError, ValueError or AttributeError if the header is damaged."""
        names, ids = header["classes"]["names"], header["classes"]["ids"]
        tiling = Tiling(**header["tiling"]) if "tiling" in header else None
        if tiling and not (isinstance(tiling.side, int) and tiling.side >= SMALLEST_TILE):
            raise ValueError(f"tiles of {tiling.side!r} pixels")
        if not 0 <= header.get("nms", 0) <= 1:
            raise ValueError(f"NMS at an IoU of {header['nms']}")
        return cls(
            classes=Classes(tuple(map(str, names)), tuple(map(int, ids))),
            preprocessing=Preprocessing.from_json(header["preprocessing"]),
            threshold=header["threshold"],
            class_thresholds=dict(header["class_thresholds"]),
            tiling=tiling,
            nms=header.get("nms"),
        )
