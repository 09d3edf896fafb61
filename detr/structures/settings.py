"""A model's whole way of predicting, beside its tensors."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from detr.structures.classes import Classes
from detr.structures.migrations import current_settings
from detr.structures.preprocessing import Preprocessing
from detr.structures.settings_schema import SettingsSchema, validated
from detr.structures.tiling import Tiling

DEFAULT_THRESHOLD = 0.5


def thresholds_of(classes: Classes, shared: float | None, by_class: Mapping[str, float]) -> list[float]:
    return [by_class.get(name, DEFAULT_THRESHOLD if shared is None else shared) for name in classes.names]


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    """Weights files and exports store this. Validation, `eval`, `predict` and calibration all follow it."""

    classes: Classes
    preprocessing: Preprocessing
    threshold: float | None = None  # chosen on the validation split
    class_thresholds: dict[str, float] = field(default_factory=dict)  # likewise, by class name
    tiling: Tiling | None = None
    nms: float | None = None  # the IoU above which the weaker of two boxes of a class is dropped

    def thresholds(self) -> list[float]:
        """The score that a detection of each class needs."""
        return thresholds_of(self.classes, self.threshold, self.class_thresholds)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"preprocessing": self.preprocessing.to_json()}

    @classmethod
    def from_json(cls, header: Mapping[str, Any]) -> Self:
        """Raises ValueError if the header is damaged."""
        valid = validated(SettingsSchema, current_settings(header))
        return cls(
            classes=Classes(tuple(valid.classes.names), tuple(valid.classes.ids)),
            preprocessing=Preprocessing.from_json(valid.preprocessing.model_dump()),
            threshold=valid.threshold,
            class_thresholds=valid.class_thresholds,
            tiling=Tiling(**valid.tiling.model_dump()) if valid.tiling else None,
            nms=valid.nms,
        )
