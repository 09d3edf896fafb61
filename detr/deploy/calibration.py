"""Batches for a quantizer, ours or another's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from PIL import Image

from detr.data.preprocessing import resize_for
from detr.inference.onnx_backend import model_inputs
from detr.media.levels import Contrast
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import Fit
from detr.structures.settings import InferenceSettings
from detr.structures.split import Split
from detr.structures.tiling import Tiling

Form = Literal["tensor", "tuple", "named", "numpy"]


@dataclass(frozen=True)
class CalibrationLoader:
    """A sequence of batches of one shape, each read when it is asked for. It pickles."""

    split: Split
    preprocessing: Preprocessing
    batch_size: int = 1
    form: Form = "numpy"
    tiling: Tiling | None = None

    def __len__(self) -> int:
        return len(self.split) // self.batch_size

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Any:
        start = range(len(self))[index] * self.batch_size
        pictures = (
            model_view(self.split, image, self.tiling, self.preprocessing.contrast)
            for image in range(start, start + self.batch_size)
        )
        steps = self.preprocessing
        inputs = model_inputs([resize_for(steps, each) for each in pictures], steps)
        if self.form == "numpy":
            return {name: tensor.numpy() for name, tensor in inputs.items()}
        if self.form == "named":
            return inputs
        return tuple(inputs.values()) if self.form == "tuple" else next(iter(inputs.values()))


def loader_for(
    settings: InferenceSettings, split: Split, batch_size: int = 1, form: Form = "numpy"
) -> CalibrationLoader:
    """A model that takes any size gets each image fitted into the size that is usual for `split`."""
    preprocessing = settings.preprocessing
    if not preprocessing.size:
        preprocessing = replace(preprocessing, resize=Fit(preprocessing.padded(*usual_size(settings, split))))
    return CalibrationLoader(split, preprocessing, batch_size, form, settings.tiling)


def model_view(split: Split, image: int, tiling: Tiling | None, contrast: Contrast) -> Image.Image:
    """The picture; or for a model that sees tiles, the one with the most objects. Without labels, tiles take turns."""
    picture = replace(split, contrast=contrast).picture(image)
    if not tiling:
        return picture
    tiles = np.roll(tiling.tiles(picture.height, picture.width), -image, axis=0)
    boxes = split.boxes[split.rows(image)]
    centres = boxes[:, :2] + boxes[:, 2:] / 2
    inside = ((tiles[:, None, :2] <= centres) & (centres < tiles[:, None, 2:])).all(2)
    return picture.crop(tiles[inside.sum(1).argmax()].tolist())


def view_sizes(settings: InferenceSettings, split: Split | None) -> np.ndarray:
    """(N, 2) the sizes of what the model is shown of each image; without `split`, of a large 4:3 photo."""
    sizes = split.sizes if split else np.array([[30_000, 40_000]])
    return sizes.clip(max=settings.tiling.side) if settings.tiling else sizes


def usual_size(settings: InferenceSettings, split: Split | None) -> tuple[int, int]:
    """The input's size, before padding, for the median shape of those."""
    shapes = sorted(view_sizes(settings, split).tolist(), key=lambda size: size[0] / size[1])
    return settings.preprocessing.resized(*shapes[len(shapes) // 2])
