"""What goes into a run, and what comes out."""

from dataclasses import dataclass
from pathlib import Path

from detr.config import Config
from detr.data.splitting.pool import Pool


@dataclass(frozen=True)
class Request:
    """A run as the user asked for it. `make_plan` fills in what this leaves open."""

    config: Config
    overridden: frozenset[str]  # the keys given beside the config, which a resume takes for changes
    name: str  # of the folder under runs/
    pool: Pool
    started: float  # by `time.time`, which all processes share; `train.minutes` counts from here


@dataclass(frozen=True)
class Result:
    """A finished run."""

    folder: Path
    steps: int
    metrics: dict[str, float | None]  # the twelve COCO figures of the best weights

    @property
    def best(self) -> Path:
        """The weights with the best validation AP."""
        return self.folder / "best.safetensors"

    @property
    def last(self) -> Path:
        """Those of the last evaluation."""
        return self.folder / "last.safetensors"
