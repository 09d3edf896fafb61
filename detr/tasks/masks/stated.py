"""The outlines of a split as its files state them, and what makes one unusable."""

from array import array
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from detr.tasks.masks.outlines import Outlines

_FAR = 1e5  # pixels
# An outline may jut out of a box that was drawn apart from it, and be a small part of a half-hidden object's box.
_LOOSE_SHARE, _LOOSE_PIXELS, _LEAST_SHARE = 0.25, 2, 1 / 3


def fits_its_box(outlines: Outlines, boxes: np.ndarray, limits: np.ndarray | float = _FAR) -> np.ndarray:
    """(n,) bool, and False where there is no outline. `limits` are the width and height of each one's image."""
    start, end = (each.clip(0, limits) for each in outlines.extents())
    corner, sides = boxes[:, :2], boxes[:, 2:]
    slack = _LOOSE_SHARE * sides + _LOOSE_PIXELS
    juts = ((start < corner - slack) | (end > corner + sides + slack)).any(1)
    is_speck = (end - start + _LOOSE_PIXELS < _LEAST_SHARE * sides).all(1)
    return outlines.present & ~juts & ~is_speck


@dataclass
class StatedOutlines:
    """In arrays that grow. One without points is damaged."""

    rows: array = field(default_factory=lambda: array("q"))  # of their boxes; -1 for one that is gone
    canvases: array = field(default_factory=lambda: array("d"))  # height and width; 0 for a polygon
    points: array = field(default_factory=lambda: array("d"))
    offsets: array = field(default_factory=lambda: array("q", [0]))

    def add(self, row: int, shape: np.ndarray, canvas: tuple[float, float] = (0, 0)) -> None:
        """`canvas` is the size of the picture that a mask covers."""
        self.rows.append(row)
        self.canvases.extend(canvas)
        self.points.frombytes(shape.tobytes())
        self.offsets.append(len(self.points) // 2)

    def only(self, kept: np.ndarray) -> Self:
        places = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
        return replace(self, rows=array("q", places[np.frombuffer(self.rows, np.int64)].tolist()))

    def outlines(self) -> Outlines:
        return Outlines(np.frombuffer(self.points).reshape(-1, 2), np.array(self.offsets))

    def scale(self, factors: np.ndarray) -> None:
        """By each box's factors for x and y."""
        own = factors[np.frombuffer(self.rows, np.int64)]
        np.frombuffer(self.points).reshape(-1, 2)[:] *= own.repeat(np.diff(self.offsets), 0)

    def checked(
        self, rows: np.ndarray, boxes: np.ndarray, scales: np.ndarray | None, sizes: np.ndarray
    ) -> tuple[Outlines, dict[int, str]]:
        outlines, canvases, is_given = self._at(rows)
        if scales is not None:
            outlines, canvases = (
                outlines.moved(np.repeat(scales[:, ::-1], outlines.counts, 0)),
                canvases * scales,
            )
        (low, high), limits = outlines.extents(), np.where(sizes > 0, sizes, _FAR)[:, ::-1]
        has_other_size = ((canvases * sizes > 0) & (abs(canvases - sizes) > 1)).any(1)
        checks = {
            "does not fit that box": outlines.present & ~fits_its_box(outlines, boxes, limits),
            # Drawing an edge also takes memory for its whole length.
            "reaches far outside the image": ((low < -limits) | (high > 2 * limits)).any(1),
            "is a mask for an image of another size": has_other_size,
            "cannot be read": is_given & ~outlines.present,
        }
        faults = {row: fault for fault, failing in checks.items() for row in np.flatnonzero(failing).tolist()}
        return outlines.cleared(list(faults)), dict(sorted(faults.items()))

    def _at(self, rows: np.ndarray) -> tuple[Outlines, np.ndarray, np.ndarray]:
        """For each of these boxes: its outline, its canvas, and whether the file has any."""
        # `none` is the place of one more, which is blank.
        own, none = np.frombuffer(self.rows, np.int64), len(self.rows)
        places = np.full(max(rows.max(initial=0), own.max(initial=0)) + 2, none)
        places[own] = np.arange(none)
        places = places[rows]
        outlines = replace(self.outlines(), offsets=np.append(self.offsets, self.offsets[-1]))
        return outlines[places], np.append(self.canvases, (0, 0)).reshape(-1, 2)[places], places != none
