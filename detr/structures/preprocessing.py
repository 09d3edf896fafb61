"""The contract between a picture and a model's input. It travels with the weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Preprocessing:
    """Resize (bilinear, antialiased), scale RGB to [0, 1], normalise, pad with zeros right and below."""

    short_side: int = 800
    long_side: int = 1333
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    pad_multiple: int = 32
    size: tuple[int, int] | None = None  # an export's fixed height and width, in place of the rules above
    stretch: bool = False  # fill `size`; or else keep the aspect ratio inside it, and pad

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Preprocessing":
        """The inverse of `asdict`, after JSON has made lists of the tuples."""
        fields: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}
        return cls(**fields)

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """The size of a picture after resizing, sides truncated."""
        if self.size and self.stretch:
            return self.size
        first, second = (height, width) if self.size else sorted((height, width))
        most_first, most_second = self.size or (self.short_side, self.long_side)
        # In integers: a float scale would turn some exact sides into one pixel less.
        if most_first * second <= most_second * first:
            new, old = most_first, first
        else:
            new, old = most_second, second
        return max(1, height * new // old), max(1, width * new // old)

    def padded(self, height: int, width: int) -> tuple[int, int]:
        """The size of a resized picture after padding."""
        return self.size or (height + -height % self.pad_multiple, width + -width % self.pad_multiple)
