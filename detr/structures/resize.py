"""The rules by which a picture of any size gets a model's input size. Sizes are (height, width)."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class ShortSide:
    """Keep the aspect ratio, and give the short side this length unless the long one would pass its limit."""

    short_side: int
    long_side: int

    size = None  # the input's size follows the picture's

    def __call__(self, height: int, width: int) -> tuple[int, int]:
        box = (self.short_side, self.long_side) if height <= width else (self.long_side, self.short_side)
        return Fit(box)(height, width)

    def scaled(self, numerator: int, denominator: int) -> Self:
        """The rule for a smaller training size. As in DETR, the limit on the long side stays."""
        return type(self)(round(self.short_side * numerator / denominator), self.long_side)

    @property
    def sides(self) -> tuple[int, int]:
        return self.short_side, self.long_side


@dataclass(frozen=True)
class _FixedSize:
    size: tuple[int, int]

    def scaled(self, numerator: int, denominator: int) -> Self:
        height, width = (round(side * numerator / denominator) for side in self.size)
        return type(self)((height, width))

    @property
    def sides(self) -> tuple[int, int]:
        """The short and the long one."""
        return min(self.size), max(self.size)


class Fit(_FixedSize):
    """Keep the aspect ratio, and be as large as fits into `size`. Padding fills the rest."""

    def __call__(self, height: int, width: int) -> tuple[int, int]:
        most_height, most_width = self.size
        # In integers, and truncated: a float scale would turn some exact sides into one pixel less.
        new, old = (
            (most_height, height) if most_height * width <= most_width * height else (most_width, width)
        )
        return max(1, height * new // old), max(1, width * new // old)


class Stretch(_FixedSize):
    """Fill `size`, whatever the picture's aspect ratio."""

    def __call__(self, height: int, width: int) -> tuple[int, int]:
        return self.size


Resize = ShortSide | Fit | Stretch
