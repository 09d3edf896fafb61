"""Finding out at the start whether a batch fits in memory."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch

from detr.losses import Criterion, total_loss
from detr.models import Detector
from detr.runtime.memory import host_memory
from detr.runtime.precision import autocast
from detr.structures.batch import Batch
from detr.training.stepping.batch_norm import running_statistics, unchanged

REMEDIES = (
    "Lower train.batch_size (train.accumulate keeps the total), or data.image_size; or set "
    "train.activation_checkpointing=true or, on a GPU, train.precision=bf16."
)
_GPU_SHARE = 0.9  # leaves room for fragmentation
_CPU_PEAK = 1.5  # as a multiple of what backward keeps
_MOST_BYTES_A_PIXEL = 64_000  # ten times the paper's model: below this there is no need to measure


@dataclass(frozen=True, kw_only=True)
class MemoryProbe:
    module: Detector  # on its device
    criterion: Criterion
    precision: str
    boxes: int  # the most on one image
    waiting_bytes: int = 0  # of the batches that are on the device meanwhile

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    def fits(self, images: int, size: tuple[int, int]) -> bool:
        if self.device.type == "cuda":
            return self._fits_gpu(images, size)
        # Running out of host memory cannot be caught, so this extrapolates what backward keeps.
        pixels = images * size[0] * size[1]
        room = host_memory() - self.waiting_bytes
        return pixels * _MOST_BYTES_A_PIXEL < room or pixels * _CPU_PEAK * self._kept_bytes_a_pixel < room

    @cached_property
    def _kept_bytes_a_pixel(self) -> float:
        return (self._kept_bytes((256, 320)) - self._kept_bytes((256, 256))) / (256 * 64)

    def _kept_bytes(self, size: tuple[int, int]) -> int:
        storages = {}  # held to the end, since a freed one's address would be given to another

        def note(tensor: torch.Tensor) -> torch.Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor.detach()

        with (
            torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
            autocast(self.device, self.precision),
        ):
            self.module.eval()(self._batch(1, size))
        self.module.train()
        return sum(storage.nbytes() for storage in storages.values())

    def _fits_gpu(self, images: int, size: tuple[int, int]) -> bool:
        device = self.device
        gc.collect()  # a pass that ran out of memory may be held by its traceback
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
        free, total = torch.cuda.mem_get_info(device)
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
        room = min(allowed, free + torch.cuda.memory_reserved(device))
        try:
            with unchanged(running_statistics(self.module.train()).values()):
                batch = self._batch(images, size)
                with autocast(self.device, self.precision):
                    loss = total_loss(self.criterion(self.module(batch), batch.targets))
                loss.backward()
        except torch.OutOfMemoryError:
            return False
        finally:
            self.module.zero_grad()
        return self.leaves_room(torch.cuda.max_memory_allocated(device), room)

    def leaves_room(self, peak: int, room: int) -> bool:
        """Whether training fits in `room` bytes of a GPU, if one pass takes `peak`."""
        # Still to come: AdamW's two moments, the average, an earlier micro-batch's gradients, and DDP's buckets.
        later = 5 * sum(parameter.nbytes for parameter in self.module.parameters()) + self.waiting_bytes
        return peak + later < _GPU_SHARE * room

    def _batch(self, images: int, size: tuple[int, int]) -> Batch:
        return Batch.of_noise(images, size, self.boxes, self.module.tasks).to(self.device)


def largest_fitting(fits: Callable[[int], bool], limit: int) -> int:
    """The largest count up to `limit` that fits, by bisection; at least 1."""
    low, high = 1, limit
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(middle) else (low, middle - 1)
    return low
