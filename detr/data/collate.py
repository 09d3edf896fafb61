"""From samples to a batch."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from detr.config import DataConfig
from detr.data.importing import import_callable
from detr.data.preprocessing import pad_batch, resize
from detr.data.transforms.sample import Sample
from detr.errors import InputError
from detr.structures.batch import Batch, Targets
from detr.structures.preprocessing import Preprocessing

Collate = Callable[[Sequence[Sample], Preprocessing], Batch]


@dataclass(frozen=True)
class Pad:
    """Pads to the batch's largest height and width, and to at least `least`."""

    least: tuple[int, int] = (1, 1)

    def __call__(self, samples: Sequence[Sample], preprocessing: Preprocessing) -> Batch:
        size = np.max([self.least, *(sample.size for sample in samples)], axis=0).tolist()
        return _batch_of(samples, [sample.size for sample in samples], preprocessing.padded(*size))


def multiscale(samples: Sequence[Sample], preprocessing: Preprocessing) -> Batch:
    """Stretches the whole batch to one random size, so that a model of stretched images never sees padding."""
    size = random.choice(multiscale_sizes(preprocessing))  # seeded by the last sample's place in the run
    return _batch_of(samples, [size] * len(samples), size)


def multiscale_sizes(preprocessing: Preprocessing) -> list[tuple[int, int]]:
    """From 0.75 to 1.25 times the input's sides, in whole cells of the coarsest level."""
    step, (height, width) = preprocessing.pad_multiple, preprocessing.resized(1, 1)
    return [
        (step * max(1, round(height * share / step)), step * max(1, round(width * share / step)))
        for share in np.linspace(0.75, 1.25, 11).tolist()
    ]


@dataclass(frozen=True)
class UserCollate:
    """The user's function. Only its path travels to a worker."""

    path: str

    def __call__(self, samples: Sequence[Sample], preprocessing: Preprocessing) -> Batch:
        batch = import_callable(self.path, "data.collate")(samples, preprocessing)
        if (
            not isinstance(batch, Batch)
            or batch.images.dtype != torch.uint8
            or len(batch.targets) != len(batch)
        ):
            raise InputError(f"{self.path} must return a Batch of uint8 images, with targets for each.")
        return batch


def build_collate(config: DataConfig, largest: tuple[int, int], plain: bool = False) -> Collate:
    name = config.collate
    if config.scales_batches and not plain:
        return multiscale
    if name in ("pad", "fixed", "multiscale"):
        return Pad(largest) if name == "fixed" else Pad()
    if ":" not in name and "." not in name:
        raise InputError(
            f"data.collate cannot be {name!r}. Give pad, fixed, multiscale or an import path, as module:name."
        )
    import_callable(name, "data.collate")
    return UserCollate(name)


def with_shapes(targets: Targets, sample: Sample) -> Targets:
    if len(targets) != len(sample):
        keys = " and ".join(f"model.{task}" for task in sample.by_task)
        raise InputError(f"With {keys}, data.collate must keep each sample's objects, in their order.")
    drawn = sample.map_shapes(lambda shapes: torch.from_numpy(shapes.targets(sample.boxes, sample.size)))
    return replace(targets, by_task=drawn.by_task)


def _batch_of(samples: Sequence[Sample], sizes: list[tuple[int, int]], padded: tuple[int, int]) -> Batch:
    images = [resize(sample.image, size) for sample, size in zip(samples, sizes, strict=True)]
    return replace(pad_batch(images, padded), targets=list(map(targets_of, samples)))


def targets_of(sample: Sample) -> Targets:
    start, end = np.split(sample.boxes / (sample.image.size * 2), 2, axis=1)
    boxes = np.concatenate([(start + end) / 2, end - start], axis=1, dtype=np.float32)
    return Targets(boxes=torch.from_numpy(boxes), labels=torch.tensor(sample.labels, dtype=torch.int64))
