"""The contract between a picture and a model's input. It travels with the weights."""

from dataclasses import dataclass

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

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """The size of a picture after resizing, sides truncated."""
        short, long = sorted((height, width))
        # In integers: a float scale would turn some exact sides into one pixel less.
        if self.short_side * long <= self.long_side * short:
            new, old = self.short_side, short
        else:
            new, old = self.long_side, long
        return max(1, height * new // old), max(1, width * new // old)

    def padded(self, height: int, width: int) -> tuple[int, int]:
        """The size of a resized picture after padding."""
        return height + -height % self.pad_multiple, width + -width % self.pad_multiple
