"""Batches for a quantizer, ours or another's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from detr.data.preprocessing import resize
from detr.inference.onnx_backend import model_inputs
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import Fit
from detr.structures.split import Split

Form = Literal["tensor", "tuple", "named", "numpy"]


@dataclass(frozen=True)
class CalibrationLoader:
    """A sequence of batches of one shape, each read when it is asked for. It pickles."""

    split: Split
    preprocessing: Preprocessing
    batch_size: int = 1
    form: Form = "numpy"

    def __len__(self) -> int:
        return len(self.split) // self.batch_size

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Any:
        start = range(len(self))[index] * self.batch_size
        pictures = (self.split.picture(image) for image in range(start, start + self.batch_size))
        steps = self.preprocessing
        inputs = model_inputs(
            [resize(each, steps.resized(each.height, each.width)) for each in pictures], steps
        )
        if self.form == "numpy":
            return {name: tensor.numpy() for name, tensor in inputs.items()}
        if self.form == "named":
            return inputs
        return tuple(inputs.values()) if self.form == "tuple" else next(iter(inputs.values()))


def at_one_size(preprocessing: Preprocessing, split: Split) -> Preprocessing:
    """A model that takes any size gets each image fitted into the size that is usual for `split`."""
    if preprocessing.size:
        return preprocessing
    return replace(preprocessing, resize=Fit(preprocessing.padded(*usual_size(preprocessing, split))))


def usual_size(preprocessing: Preprocessing, split: Split | None) -> tuple[int, int]:
    """The size, before padding, that `preprocessing` gives the median shape in `split`, or a 4:3 photo."""
    shapes = sorted(split.sizes.tolist() if split else [[3, 4]], key=lambda size: size[0] / size[1])
    return preprocessing.resized(*shapes[len(shapes) // 2])
