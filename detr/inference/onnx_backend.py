"""Detecting with an exported file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detr.errors import RunError, first_line
from detr.inference.onnx_file import read_export, takes_batches
from detr.inference.onnx_metadata import IMAGES, SIZES, damaged_metadata, output_names
from detr.inference.runtimes import open_runtime
from detr.structures.detections import Decoded
from detr.structures.preprocessing import Preprocessing


def model_inputs(images: Sequence[np.ndarray], preprocessing: Preprocessing) -> dict[str, np.ndarray]:
    """What an export takes, by name, for resized (3, h, w) images: `pad_batch` and `normalise` without torch."""
    sizes = np.array([image.shape[1:] for image in images], np.int64)
    batch = np.zeros((len(images), 3, *preprocessing.padded(*sizes.max(0).tolist())), np.float32)
    mean, std = (255 * np.array([preprocessing.mean, preprocessing.std])).astype(np.float32)[..., None, None]
    for canvas, image, (height, width) in zip(batch, images, sizes, strict=True):
        own = canvas[:, :height, :width]
        own[:] = image
        own -= mean
        own /= std
    return {IMAGES: batch} | ({} if preprocessing.stretch else {SIZES: sizes})


class OnnxBackend:
    """`model` is a file, or the bytes of one. Of a raw file only the detector runs, so that every option applies."""

    def __init__(self, model: Path | bytes, device: object = "cpu") -> None:
        self._name = model if isinstance(model, Path) else "The exported model"
        detector, metadata = read_export(model)
        source = detector.SerializeToString() if metadata.raw else model
        self.session = open_runtime(source, device, metadata.precision, self._name)
        self.settings, self.tasks = metadata.settings, metadata.tasks
        self._takes_batches = takes_batches(detector)
        on_gpu = "CUDAExecutionProvider" in self.session.get_providers()
        self.batch_size = 4 if self._takes_batches and on_gpu else 1

    def run(self, images: Sequence[np.ndarray], limit: int) -> Decoded[np.ndarray]:
        """The number of detections was fixed at export, whatever the `limit`."""
        batches = [images] if self._takes_batches else [[image] for image in images]
        results, names = [], output_names(self.tasks)
        for batch in batches:
            inputs = model_inputs(batch, self.settings.preprocessing)
            try:
                results.append(self.session.run(names, inputs))
            except Exception as error:  # the runtimes' errors share no other base
                shape = "x".join(map(str, inputs[IMAGES].shape))
                raise RunError(
                    f"{self._name} failed on an input of {shape} ({first_line(error)})."
                ) from error
        found = Decoded.of(names, list(map(np.concatenate, zip(*results, strict=True))))
        if (label := found.labels.max(initial=0)) >= len(self.settings.classes):
            reason = f"it names {len(self.settings.classes)} classes, and the model has at least {label + 1}"
            raise damaged_metadata(self._name, reason)
        return found
