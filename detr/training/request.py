"""What goes into a run, and what comes out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detr.config import Config
from detr.config.schema import values_of
from detr.structures.split import Split


@dataclass(frozen=True)
class Request:
    """A run as the user asked for it. `make_plan` fills in what this leaves open."""

    config: Config
    overridden: frozenset[str]  # the keys given beside the config
    stated: frozenset[str]  # the keys that it spells out, if it is YAML
    name: str  # of the folder under runs/
    train: Split
    val: Split
    started: float  # by `time.time`, which all processes share; `train.minutes` counts from here

    def own_values(self, base: Config) -> dict[str, Any]:
        """The keys that the user has set: by an override, in YAML, or in a config that differs from `base`."""
        defaults = values_of(base)
        return {
            name: value
            for name, value in values_of(self.config).items()
            if value != defaults[name] or name in self.overridden | self.stated
        }


@dataclass(frozen=True)
class Result:
    """A finished run."""

    folder: Path
    steps: int
    metrics: dict[str, float | None]  # the twelve COCO figures of the best weights

    @property
    def best(self) -> Path:
        return self.folder / "best.safetensors"

    @property
    def last(self) -> Path:
        return self.folder / "last.safetensors"
