"""Running an exported file in ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from detr.console import log
from detr.data.preprocessing import normalise, pad_batch
from detr.errors import InputError, RunError, first_line
from detr.inference.onnx_metadata import IMAGES, OUTPUTS, SIZES, Metadata, damaged_metadata
from detr.structures.detections import Decoded
from detr.structures.preprocessing import Preprocessing

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_CUDA_FAILED = (
    "ONNX Runtime could not start CUDA. It needs the card, and an onnxruntime-gpu that was built for torch's "
    "version of CUDA; `detr doctor` shows both."
)


def model_inputs(images: Sequence[Tensor], preprocessing: Preprocessing) -> dict[str, Tensor]:
    """What an export takes, by name, for resized (3, h, w) images."""
    largest = np.max([image.shape[1:] for image in images], axis=0).tolist()
    batch = normalise(pad_batch(images, preprocessing.padded(*largest)), preprocessing)
    return {IMAGES: batch.images} if preprocessing.stretch else {IMAGES: batch.images, SIZES: batch.sizes}


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors reach us as exceptions too
    options.intra_op_num_threads = torch.get_num_threads()  # so that OMP_NUM_THREADS holds for both
    # Between runs the cores are needed for decoding pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


class OnnxBackend:
    """`model` is a file, or the bytes of one."""

    def __init__(self, model: Path | bytes, device: str | torch.device | None = "cpu") -> None:
        self._name = model if isinstance(model, Path) else "The exported model"
        providers, options = _providers(device), session_options()
        self.session = self._open(model, options, providers)
        metadata = Metadata.of(self.session.get_modelmeta().custom_metadata_map, self._name)
        metadata.check_inputs({each.name: each.shape for each in self.session.get_inputs()}, self._name)
        if metadata.precision == "int8-symmetric":  # its 8-bit weights would saturate on a CPU without VNNI
            options.add_session_config_entry("session.x64quantprecision", "1")
            self.session = self._open(model, options, providers)
        on_gpu = _CUDA in self.session.get_providers()
        if providers != [_CPU] and not on_gpu:  # it drops a provider whose libraries do not load
            if device:
                raise InputError(f"{_CUDA_FAILED} The device cpu needs neither.")
            log.warning("%s The CPU is used.", _CUDA_FAILED)
        self.settings = metadata.settings
        self._takes_batches = self.settings.preprocessing.size is None
        self.batch_size = 4 if self._takes_batches and on_gpu else 1

    def run(self, images: Sequence[Tensor], limit: int) -> Decoded[np.ndarray]:
        """The number of detections was fixed at export, whatever the `limit`."""
        batches = [images] if self._takes_batches else [[image] for image in images]
        results = []
        for batch in batches:
            inputs = {name: x.numpy() for name, x in model_inputs(batch, self.settings.preprocessing).items()}
            try:
                results.append(self.session.run(OUTPUTS, inputs))
            except Exception as error:  # ONNX Runtime's errors share no other base
                shape = "x".join(map(str, inputs[IMAGES].shape))
                raise RunError(
                    f"{self._name} failed on an input of {shape} ({first_line(error)})."
                ) from error
        found = Decoded(*map(np.concatenate, zip(*results, strict=True)))
        if (label := found.labels.max(initial=0)) >= len(self.settings.classes):
            reason = f"it names {len(self.settings.classes)} classes, and the model has at least {label + 1}"
            raise damaged_metadata(self._name, reason)
        return found

    def _open(
        self, model: Path | bytes, options: onnxruntime.SessionOptions, providers: list
    ) -> onnxruntime.InferenceSession:
        try:
            return onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
        except Exception as error:
            if providers != [_CPU]:  # if the CPU can open it, the fault is CUDA's
                return self._open(model, options, [_CPU])
            raise InputError(
                f"{self._name} is cut short, or is no model that ONNX Runtime reads ({first_line(error)}). "
                "Copy or export it again."
            ) from error


def has_cuda() -> bool:
    """Whether this is the build for CUDA, which may yet lack a card or its libraries."""
    return _CUDA in onnxruntime.get_available_providers()


def _providers(device: str | torch.device | None) -> list:
    kind, _, index = str(device or ("cuda" if has_cuda() else "cpu")).partition(":")
    if kind == "cpu":
        return [_CPU]
    if kind == "cuda" and has_cuda() and (index or "0").isdecimal():
        return [(_CUDA, {"device_id": int(index or 0)}), _CPU]
    raise InputError(
        f"ONNX Runtime cannot use the device {device}. Name cpu; or for CUDA, install onnxruntime-gpu "
        "in place of onnxruntime."
    )
