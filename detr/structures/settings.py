"""A model's whole way of predicting, beside its tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from detr.errors import InputError
from detr.structures.classes import UNUSED, Classes
from detr.structures.migrations import current_settings
from detr.structures.preprocessing import Preprocessing
from detr.structures.settings_schema import SettingsSchema, validated
from detr.structures.tiling import Tiling

DEFAULT_THRESHOLD = 0.5
Threshold = float | Mapping[str, float] | Mapping[str | None, float] | None
"""For all classes, or by name; the name None stands for all the others. What it leaves open stays the model's own."""


def thresholds_of(classes: Classes, shared: float | None, by_class: Mapping[str, float]) -> list[float]:
    return [by_class.get(name, DEFAULT_THRESHOLD if shared is None else shared) for name in classes.names]


def overruled(own: Sequence[float], classes: Classes, threshold: Threshold) -> list[float]:
    """Each class's threshold, once a user's are checked and put in place of `own`."""
    given: dict[Any, float] = dict(threshold) if isinstance(threshold, Mapping) else {None: threshold}  # type: ignore[dict-item]
    result = list(own)
    if (shared := given.pop(None, None)) is not None:
        check_fraction("The threshold", shared)
        result = [float(shared)] * len(classes)
    for name, value in given.items():
        check_fraction(f"The threshold of {name}", value)
        result[classes.label_of(name)] = float(value)
    return result


def parse_thresholds(words: Sequence[str]) -> Threshold:
    """Each is T or NAME=T."""
    given = {}
    for word in words:
        name, _, number = word.rpartition("=")
        try:
            given[name or None] = float(number)
        except ValueError:
            raise InputError(f"The threshold is {word!r}. Give a number such as 0.4, or NAME=0.4.") from None
    return given


def check_fraction(what: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{what} is {value:g}. Give a number from 0 to 1, such as 0.5.")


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

    def with_thresholds(self, threshold: Threshold) -> Self:
        own = self.thresholds()
        triples = zip(self.classes.names, overruled(own, self.classes, threshold), own, strict=True)
        changed = {name: new for name, new, old in triples if new != old and name != UNUSED}
        return replace(self, class_thresholds=self.class_thresholds | changed)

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
