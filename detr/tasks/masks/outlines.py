"""The labelled shapes of objects. They stay points until something needs their pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from detr.media.drawing import draw_masks
from detr.tasks.masks.polygons import NO_OUTLINE, drawn_in, outline_of, rle_of, traced
from detr.tasks.masks.rle import Rle, bitmap_of

TARGET_SIDE = 96


@dataclass(frozen=True, eq=False)
class Outlines:
    """In two flat arrays. They are never cut: a mask is what lies inside both the outline and the box."""

    points: np.ndarray  # (P, 2) float64
    offsets: np.ndarray  # (n + 1,) int

    @classmethod
    def of(cls, outlines: Sequence[np.ndarray]) -> Self:
        return cls(np.concatenate([NO_OUTLINE, *outlines]), np.cumsum([0, *map(len, outlines)]))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        counts = np.concatenate([[0], *(part.counts for part in parts)])
        return cls(np.concatenate([part.points for part in parts]), counts.cumsum())

    @property
    def present(self) -> np.ndarray:
        return self.counts > 0

    @property
    def counts(self) -> np.ndarray:
        """(n,) the rows of each outline."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Any) -> Self:
        starts, ends = self.offsets[:-1][rows], self.offsets[1:][rows]
        offsets = np.concatenate([[0], (ends - starts).cumsum()])
        chosen = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)
        return type(self)(self.points[chosen], offsets)

    def each(self) -> list[np.ndarray]:
        return np.split(self.points, self.offsets[1:-1]) if len(self) else []

    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """(n, 2) each outline's least x and y, and (n, 2) its greatest. NaN where there is none."""
        ends, drawn = np.full((2, len(self), 2), np.nan), self.present
        for end, extreme in zip(ends, (np.fmin, np.fmax), strict=True):
            end[drawn] = extreme.reduceat(self.points, self.offsets[:-1][drawn])
        return ends[0], ends[1]

    def cleared(self, rows: Any) -> Self:
        """These objects lose their outlines."""
        kept = np.ones(len(self), bool)
        kept[rows] = False
        return type(self)(self.points[kept.repeat(self.counts)], np.append(0, (self.counts * kept).cumsum()))

    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        return replace(self, points=self.points * scale + shift)

    def turned(self, rotation: np.ndarray) -> Self:
        return replace(self, points=self.points @ rotation.T)

    def clipped(self, size: tuple[int, int]) -> Self:
        return self

    def blank(self, count: int) -> Self:
        return type(self)(NO_OUTLINE, np.zeros(count + 1, np.int64))

    def warped(self, boxes: np.ndarray, new_boxes: np.ndarray, sources: np.ndarray) -> Self:
        outlines = []
        for outline, old, new in zip(
            self.each(), _whole_pixels(boxes), _whole_pixels(new_boxes), strict=True
        ):
            (left, top), (width, height) = old[:2], old[2:] - old[:2]
            if not (len(outline) and width and height):
                outlines.append(NO_OUTLINE)
                continue
            rows, columns = sources[:, new[1] : new[3], new[0] : new[2]]
            mask = np.pad(drawn_in(outline, old, (height, width)), 1)
            moved = mask[(rows - top + 1).clip(0, height + 1), (columns - left + 1).clip(0, width + 1)]
            outlines.append(traced(moved, new[:2]))
        return self.of(outlines)

    def has_followed(self, boxes: np.ndarray, before: Self, boxes_before: np.ndarray) -> bool:
        """An outline that has stayed where it was must still have its box, or a part of that."""
        rows: dict[bytes, list[int]] = {}
        for row, outline in enumerate(before.each()):
            rows.setdefault(outline.tobytes(), []).append(row)
        for outline, box in zip(self.each(), boxes, strict=True):
            if len(outline) and (same := rows.get(outline.tobytes())):
                growth = (box - boxes_before[same]) * (-1, -1, 1, 1)
                if (growth > 1e-3).any(1).all():
                    return False
        return True

    def targets(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """(n, TARGET_SIDE, TARGET_SIDE) bool: each stretched over its box, and empty if it is unknown."""
        masks = np.zeros((len(self), TARGET_SIDE, TARGET_SIDE), bool)
        for mask, outline, box in zip(masks, self.each(), boxes, strict=True):
            mask[:] = drawn_in(outline, box, mask.shape)
        return masks

    def drawn(self, image: Image.Image, boxes: np.ndarray, labels: np.ndarray) -> Image.Image:
        patches = (
            (bitmap_of(rle_of(outline, image.size[::-1]))[top:bottom, left:right], (top, left))
            for outline, (left, top, right, bottom) in zip(
                self.each(), _whole_pixels(boxes).tolist(), strict=True
            )
        )
        return draw_masks(image, patches, labels)

    def rles(self, boxes: np.ndarray, size: Sequence[int]) -> list[Rle]:
        """An object without an outline fills its box, which is x, y, width, height."""
        return [
            rle_of(outline if len(outline) else outline_of([[x, y, x + w, y, x + w, y + h, x, y + h]]), size)
            for outline, (x, y, w, h) in zip(self.each(), boxes, strict=True)
        ]


def _whole_pixels(boxes: np.ndarray) -> np.ndarray:
    return np.rint(boxes).clip(0).astype(int)
