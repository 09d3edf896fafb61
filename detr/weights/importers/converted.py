"""What a family's importer is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from detr.config import ModelConfig
from detr.config.loading import model_config_from
from detr.errors import InputError, first_line
from detr.structures.preprocessing import Preprocessing
from detr.structures.settings import InferenceSettings
from detr.weights.importers.class_names import named_classes, unnamed_classes
from detr.weights.trained import TrainedModel, rebuild


@dataclass(frozen=True, kw_only=True)
class Foreign:
    """A model as another project saved it."""

    path: Path
    tensors: Mapping[str, Tensor]
    # A config.json, or what a .pth has beside tensors.
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> list[str] | None:
        """The name of each class, as a config.json gives them."""
        by_row = self.settings.get("id2label") or {}
        return [str(by_row.get(str(row), f"LABEL_{row}")) for row in range(len(by_row))] or None

    def require(self, **supported: Any) -> None:
        """Refuses a variant whose tensors would fit, and give other outputs. A setting may be absent."""
        for key, value in supported.items():
            if self.settings.get(key, value) != value:
                raise InputError(
                    f"{self.path} has {key}={self.settings[key]}, and only {value} can be imported. "
                    "Name another model; `detr models` lists the published ones."
                )


@dataclass(frozen=True, kw_only=True)
class Converted:
    config: ModelConfig
    tensors: Mapping[str, Tensor]  # under our names
    rows: int  # of a class head, without one for "no object"
    preprocessing: Preprocessing  # its authors' own, for a file that does not say
    names: Sequence[str] | None  # of the classes, if the file has them
    threshold: float | None = None

    def model(self, source: Path) -> TrainedModel:
        classes = named_classes(self.names, self.rows) if self.names else unnamed_classes(self.rows, source)
        settings = InferenceSettings(
            classes=classes, preprocessing=self.preprocessing, threshold=self.threshold
        )
        return TrainedModel(rebuild(self.config, self.rows, self.tensors, source), self.config, settings)


Convert = Callable[[Foreign], Converted]


def converted_by(convert: Convert, foreign: Foreign, kind: str) -> Converted:
    """`kind` is what the file was taken for. A tensor or a setting that is absent or odd is a fault of the file."""
    try:
        converted = convert(foreign)
    except (LookupError, ValueError, TypeError, AttributeError, ZeroDivisionError, RuntimeError) as error:
        raise InputError(
            f"{foreign.path} is not a checkpoint of {kind} ({type(error).__name__}: {first_line(error)}). "
            "Name a whole detector of a family that `detr models` lists, or a weights file of ours."
        ) from error
    try:
        model_config_from(asdict(converted.config))
    except InputError as error:
        raise InputError(f"{foreign.path} is of a variant that cannot be imported: {error}") from error
    return converted
