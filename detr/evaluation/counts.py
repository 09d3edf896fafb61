"""How far the number of objects that are found on an image is from the number that are labelled."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from detr.evaluation.confusion import Confusion
from detr.evaluation.matching import ANY_SIZE, Matches

COUNT_HEADINGS = ("class", "labelled", "found", "mean error", "bias")


@dataclass(frozen=True)
class CountError:
    """Means over the images."""

    mean_error: float  # of the difference, without its sign
    bias: float  # found less labelled


@dataclass(frozen=True, eq=False)
class Counts:
    """Crowds, and the detections on them, are left out."""

    names: tuple[str, ...]
    found: np.ndarray  # (images, classes)
    labelled: np.ndarray  # (images, classes)

    @classmethod
    def of(cls, matches: Matches, confusion: Confusion) -> Self:
        split, wanted = matches.split, matches.wanted[ANY_SIZE]
        found, labelled = np.zeros((2, len(split), len(split.classes)), np.int32)
        np.add.at(found, (confusion.shown.images, confusion.shown.labels), 1)
        np.add.at(labelled, (split.box_images()[wanted], split.labels[wanted]), 1)
        return cls(split.classes.names, found, labelled)

    def pairs(self, name: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """(images,) found and labelled: of one class, or of all together."""
        if name is None:
            return self.found.sum(1), self.labelled.sum(1)
        return self.found[:, self.names.index(name)], self.labelled[:, self.names.index(name)]

    def error(self, name: str | None = None) -> CountError:
        differences = np.subtract(*self.pairs(name))
        return CountError(float(np.abs(differences).mean()), float(differences.mean()))

    def present(self) -> list[str]:
        return [name for name in self.names if np.any(self.pairs(name))]

    def rows(self) -> list[list[str]]:
        """Under `COUNT_HEADINGS`."""

        def row(name: str | None) -> list[str]:
            (found, labelled), error = self.pairs(name), self.error(name)
            means = (f"{value:.2f}" for value in (labelled.mean(), found.mean(), error.mean_error))
            return ["all together" if name is None else name, *means, f"{error.bias:+.2f}"]

        present = self.present()
        return [*map(row, present), *[row(None)] * (len(present) > 1)]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self.error()) | {"per_class": {name: asdict(self.error(name)) for name in self.names}}
