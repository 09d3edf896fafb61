"""Making a run fit its device: dividing the batches that are too large, and recomputing activations if need be."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from accelerate import PartialState
from accelerate.utils import gather_object

from detr.config import Config
from detr.data.loader import largest_input
from detr.errors import InputError
from detr.io.events import log
from detr.models import Detector
from detr.structures.batch import Batch
from detr.structures.preprocessing import Preprocessing
from detr.structures.split import Split
from detr.training.stepping.batch_norm import FEWEST_FOR_STATISTICS, running_statistics, shares_batch_norm
from detr.training.stepping.memory import MemoryProbe, largest_fitting
from detr.training.stepping.step import save_memory

_SIZES_TRIED = 16  # equal steps of area, up to the largest batch's
_WAITING_BYTES_A_PIXEL = 24  # this batch and the next, in float32


@dataclass(frozen=True)
class Division:
    """A batch whose padded images have more than `pixels` each is passed through the model `images` at a time."""

    pixels: int
    images: int
    preprocessing: Preprocessing

    def __call__(self, batch: Batch) -> list[Batch]:
        if math.prod(batch.images.shape[2:]) <= self.pixels:
            return [batch]
        parts = []
        for start in range(0, len(batch), self.images):
            rows = slice(start, start + self.images)
            own = batch.sizes[rows].amax(0).tolist()  # the padding for the other images is cut off
            parts.append(batch.part(rows, *map(max, own, self.preprocessing.padded(*own))))
        return parts


def fit_in_memory(
    probe: MemoryProbe, config: Config, split: Split, preprocessing: Preprocessing, state: PartialState
) -> Division | None:
    """None if every batch fits whole. It may switch the probe's module to recomputing its activations.

    All processes call this together, and get the same.
    """
    batch_size, module = int(config.train.batch_size), probe.module
    alone, together = (largest_input(split, config.data, preprocessing, count) for count in (1, batch_size))
    probe = replace(probe, waiting_bytes=batch_size * math.prod(together) * _WAITING_BYTES_A_PIXEL)

    def fits(images: int, size: tuple[int, int]) -> bool:
        return all(gather_object([probe.fits(images, size)]))

    def most_images() -> int:
        if fits(batch_size, together):
            return batch_size
        return largest_fitting(lambda images: fits(images, together), batch_size - 1) if fits(1, alone) else 0

    images, has_batch_norm = most_images(), bool(running_statistics(module.train()))
    too_few = images < (min(batch_size, FEWEST_FOR_STATISTICS) if has_batch_norm else 1)
    if too_few and not config.train.activation_checkpointing:
        save_memory(module, replace(config.train, activation_checkpointing=True))
        probe = replace(probe)  # without what it has measured
        images = most_images()
    if not images:
        raise InputError(
            f"Even one image of {alone[0]}×{alone[1]} at a time, with recomputed activations, does not fit in memory "
            f"beside a batch of {batch_size}. Lower data.image_size or train.batch_size; or on a GPU, end other "
            "programs or set train.precision=bf16."
        )
    if images == batch_size:
        return None
    # Processes that share their norms must all make the same number of passes.
    always = has_batch_norm and shares_batch_norm(state)
    pixels = 0 if always else _most_pixels(lambda size: fits(batch_size, size), together, preprocessing)
    images = math.ceil(batch_size / math.ceil(batch_size / images))  # as many parts, but even ones
    return Division(pixels, images, preprocessing)


def report_fit(config: Config, module: Detector, division: Division | None) -> None:
    """Say what `fit_in_memory` has changed."""
    if module.recomputes and not config.train.activation_checkpointing:
        log.info("Memory is short, so activations are recomputed in the backward pass, which is slower.")
    if division:
        over = f"a batch of images over {division.pixels / 1e6:.2f} megapixels"
        log.info(
            "Memory is short, so %s is passed through the model in parts of %d. The total batch stays the same.",
            over if division.pixels else "every batch",
            division.images,
        )


def _most_pixels(
    fits: Callable[[tuple[int, int]], bool], largest: tuple[int, int], preprocessing: Preprocessing
) -> int:
    """The area of the largest smaller size that fits, or 0."""
    shrunk = [math.sqrt(step / _SIZES_TRIED) for step in range(_SIZES_TRIED)]
    sizes = [preprocessing.rounded_up(int(largest[0] * each), int(largest[1] * each)) for each in shrunk]
    return math.prod(sizes[largest_fitting(lambda count: fits(sizes[count - 1]), _SIZES_TRIED) - 1])
