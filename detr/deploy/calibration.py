"""Batches for a quantizer, ours or another's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from detr.deploy.input_size import usual_size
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
    """A sequence of batches, each read when it is asked for. It pickles."""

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
        arrays = model_inputs([steps.pixels(each) for each in pictures], steps)
        if self.form == "numpy":
            return arrays
        inputs = {name: torch.from_numpy(x) for name, x in arrays.items()}
        if self.form == "named":
            return inputs
        return tuple(inputs.values()) if self.form == "tuple" else next(iter(inputs.values()))


def loader_for(
    settings: InferenceSettings, split: Split, batch_size: int = 1, form: Form = "numpy"
) -> CalibrationLoader:
    """Batches of one shape: a model that takes any size gets each image fitted into the usual size of `split`."""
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
