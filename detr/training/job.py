"""What goes into a run, and what comes out."""

from dataclasses import dataclass
from pathlib import Path

from detr.config import Config
from detr.structures.split import Split


@dataclass(frozen=True)
class Job:
    config: Config
    overridden: frozenset[str]  # the keys given beside the config
    name: str  # of the folder under runs/
    train: Split
    val: Split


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
