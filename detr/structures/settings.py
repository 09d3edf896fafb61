"""A model's whole way of predicting, beside its tensors."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from detr.structures.classes import Classes
from detr.structures.preprocessing import Preprocessing


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    """Weights files and exports store this. Validation, `eval`, `predict` and calibration all follow it."""

    classes: Classes
    preprocessing: Preprocessing
    threshold: float | None = None  # the score with the best F1 on the validation split
    class_thresholds: dict[str, float] = field(default_factory=dict)  # likewise, by class name

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"preprocessing": self.preprocessing.to_json()}

    @classmethod
    def from_json(cls, header: Mapping[str, Any]) -> Self:
        """Raises KeyError, TypeError, ValueError or AttributeError if the header is damaged."""
        names, ids = header["classes"]["names"], header["classes"]["ids"]
        return cls(
            classes=Classes(tuple(map(str, names)), tuple(map(int, ids))),
            preprocessing=Preprocessing.from_json(header["preprocessing"]),
            threshold=header["threshold"],
            class_thresholds=dict(header["class_thresholds"]),
        )
