"""Detecting with a torch module."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from detr.data.preprocessing import normalise, pad_batch
from detr.errors import first_line
from detr.io.events import log
from detr.runtime.devices import is_checked_first
from detr.runtime.precision import autocast, available_precision, tensor_cores
from detr.structures.detections import Decoded
from detr.tasks import ShapeTask
from detr.weights.trained import TrainedModel

_COMPARED, _TOLERANCE = 10, 0.005  # of the best detections; in scores, and in fractions of the image


class TorchBackend:
    """Runs the module where it is, or on `device`. It may be in the middle of training."""

    def __init__(
        self, model: TrainedModel, device: str | torch.device | None = None, precision: str = "auto"
    ) -> None:
        self.model, self.settings = model, model.settings
        self.tasks: Sequence[ShapeTask] = model.module.tasks
        if device is not None:
            model.module.to(device)
        self._precision = available_precision(precision, self.device, "predict")
        self.batch_size = 1 if self.device.type == "cpu" else 4
        self.context: Tensor | None = None  # `Batch.context` of the next images, if a run has it already
        self._is_unchecked = device is not None and is_checked_first(self.device)

    @property
    def device(self) -> torch.device:
        return next(self.model.module.parameters()).device

    def run(self, images: Sequence[np.ndarray], limit: int) -> Decoded[np.ndarray]:
        if self._is_unchecked:
            self._is_unchecked, device = False, self.device
            if fault := self._fault_on(images[0]):
                log.warning("The model fails on the device %s (%s), so the CPU is used.", device, fault)
                self.model.module.cpu()
        return self._run(images, limit)

    def _fault_on(self, image: np.ndarray) -> str | None:
        """Against the CPU's answer."""
        expected = TorchBackend(replace(self.model, module=deepcopy(self.model.module).cpu()))._run(
            [image], 0
        )
        try:
            found = TorchBackend(self.model)._run([image], 0)
        except (RuntimeError, TypeError) as error:  # a missing operator, or a type that one does not take
            return first_line(error)
        # Detections that are nearly tied may change places.
        rows, others = (np.column_stack([each.scores[0], each.boxes[0]]) for each in (expected, found))
        gap = np.median(np.abs(rows[:_COMPARED, None] - others).max(2).min(1))
        return None if gap <= _TOLERANCE else f"its detections differ from the CPU's by {gap:.2g}"

    # Not inference mode: a tensor that the module cached under it could not be trained with.
    @torch.no_grad()
    def _run(self, images: Sequence[np.ndarray], limit: int) -> Decoded[np.ndarray]:
        device, module, preprocessing = self.device, self.model.module, self.settings.preprocessing
        batch = pad_batch(list(map(torch.as_tensor, images)), preprocessing.padded(*images[0].shape[1:]))
        if device.type == "cuda":  # from pinned memory, a copy need not be waited for
            batch = batch.pin_memory()
        batch = normalise(replace(batch, context=self.context).to(device), preprocessing)
        with _evaluating(module), tensor_cores(device, self._precision), autocast(device, self._precision):
            found = module.decode(module(batch), at_least=limit)
        # Each transfer waits for the device, so there is one. float32 holds a label exactly.
        rows = torch.cat([found.scores[..., None], found.labels[..., None], found.boxes], -1).cpu().numpy()
        further = {name: x.cpu().numpy() for name, x in found.further.items()}
        return Decoded(rows[..., 0], rows[..., 1].astype(np.int64), rows[..., 2:], further)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    training = [part for part in module.modules() if part.training]
    if training:
        module.eval()
    try:
        yield
    finally:
        for part in training:  # one by one, because frozen parts stay in evaluation mode
            part.training = True
