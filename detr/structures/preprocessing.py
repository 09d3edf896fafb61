"""The contract between a picture and a model's input. It travels with the weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from detr.media.levels import Contrast
from detr.media.resizing import resized
from detr.structures.resize import Fit, Resize, ShortSide, Stretch

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Preprocessing:
    """Resize (bilinear), scale RGB to [0, 1], normalise, pad with zeros right and below."""

    resize: Resize
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    pad_multiple: int = 32
    antialias: bool = True  # RF-DETR's published models resize without, in floating point
    contrast: Contrast = "stretch"  # before all that, for images of more than 8 bits or 3 bands

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """The size of a picture after resizing."""
        return self.resize(height, width)

    def pixels(self, picture: Image.Image) -> np.ndarray:
        """(3, h, w) from 0 to 255: the picture as the model sees it."""
        return resized(picture, self.resize(picture.height, picture.width), self.antialias)

    def padded(self, height: int, width: int) -> tuple[int, int]:
        """The size of a resized picture after padding."""
        return self.size or self.rounded_up(height, width)

    def rounded_up(self, height: int, width: int) -> tuple[int, int]:
        return height + -height % self.pad_multiple, width + -width % self.pad_multiple

    # The resize as files spell it, and as a user's collate function may read it.

    @property
    def short_side(self) -> int:
        return self.resize.sides[0]

    @property
    def long_side(self) -> int:
        return self.resize.sides[1]

    @property
    def size(self) -> tuple[int, int] | None:
        """The height and width of every input, if they are fixed."""
        return self.resize.size

    @property
    def stretch(self) -> bool:
        return isinstance(self.resize, Stretch)

    def to_json(self) -> dict[str, Any]:
        keys = [
            "short_side",
            "long_side",
            "mean",
            "std",
            "pad_multiple",
            "size",
            "stretch",
            "contrast",
            "antialias",
        ]
        return {key: getattr(self, key) for key in keys}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        resize: Resize
        contrast = values["contrast"]
        if values["size"]:
            height, width = values["size"]
            resize = Stretch((height, width)) if values["stretch"] else Fit((height, width))
        else:
            resize = ShortSide(values["short_side"], values["long_side"])
        return cls(
            resize=resize,
            mean=tuple(values["mean"]),
            std=tuple(values["std"]),
            pad_multiple=values["pad_multiple"],
            antialias=values["antialias"],
            contrast=contrast if isinstance(contrast, str) else tuple(contrast),  # type: ignore[arg-type]
        )
