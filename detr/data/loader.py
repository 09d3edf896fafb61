"""The training batches of one process."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from detr.config import DataConfig
from detr.data.collate import Collate, Pad
from detr.data.prefetcher import DataPrefetcher
from detr.data.sampler import plan_epoch
from detr.data.seeding import global_generators_restored, seed_sample
from detr.data.transforms.presets import Augmentation, build_augmentation
from detr.data.workers import Workers
from detr.structures.batch import Batch
from detr.structures.preprocessing import Preprocessing
from detr.structures.split import Split


class Job(NamedTuple):
    epoch: int
    position: int  # of its first sample in the epoch, counted over all processes
    indices: list[int]


@dataclass(frozen=True)
class BatchMaker:
    """All that a worker needs. A batch is a function of its job."""

    split: Split
    augmentation: Augmentation
    plain: Augmentation
    plain_from: int  # the first epoch of `plain`
    collate: Collate
    preprocessing: Preprocessing
    seed: int

    def __call__(self, job: Job) -> Batch:
        augmentation = self.plain if job.epoch >= self.plain_from else self.augmentation
        with global_generators_restored():
            samples = [
                augmentation(self.split, index, seed_sample(self.seed, job.epoch, position))
                for position, index in enumerate(job.indices, job.position)
            ]
            batch = self.collate(samples, self.preprocessing)
        batch.indices = job.indices
        return batch


class TrainLoader:
    """Plans each optimizer step's samples for all processes, and loads this one's share.

    The plan depends only on the seed, the epoch and the total batch, however that is divided among
    processes, accumulation and workers. So the loader is never given to `Accelerator.prepare`.
    """

    def __init__(
        self,
        split: Split,
        config: DataConfig,
        preprocessing: Preprocessing,
        *,
        batch_size: int,
        accumulate: int,
        processes: int,
        rank: int,
        seed: int,
        epochs: int,
        device: torch.device | str,
        workers: int,
    ) -> None:
        self._batch_size, self._device = batch_size, torch.device(device)
        self._total = batch_size * accumulate * processes
        self._starts = range(rank * accumulate * batch_size, (rank + 1) * accumulate * batch_size, batch_size)
        self.steps_per_epoch = -(-len(split) // self._total)
        self._maker = BatchMaker(
            split,
            build_augmentation(config, preprocessing),
            build_augmentation(config, preprocessing, plain=True),
            epochs - config.plain_epochs,
            Pad(),
            preprocessing,
            seed % 2**64,
        )
        pin = self._device.type == "cuda"
        self._workers = Workers(self._maker, workers, config.start_method, pin) if workers else None

    def epoch(self, epoch: int, start_step: int = 0) -> DataPrefetcher:
        """`accumulate` batches in a row for each step of an epoch, both counted from 0."""
        jobs = self._jobs(epoch, start_step)
        batches = self._workers.run(jobs) if self._workers else map(self._maker, jobs)
        return DataPrefetcher(batches, self._device, self._maker.preprocessing)

    def largest_size(self) -> tuple[int, int]:
        """The height and width of the largest padded batch that the augmentation can make of this split."""
        augmentation = self._maker.augmentation
        oblong = round(1000 * augmentation.crop_aspect)
        shapes = np.unique(self._maker.split.sizes, axis=0).tolist()
        shapes += [[1000, oblong], [oblong, 1000]] if oblong > 1000 else []
        sizes = np.array([self._maker.preprocessing.padded(*augmentation.limit.resized(*s)) for s in shapes])
        height, width = sizes.max(0) if self._batch_size > 1 else sizes[sizes.prod(1).argmax()]
        return int(height), int(width)

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _jobs(self, epoch: int, start_step: int) -> Iterator[Job]:
        plan = plan_epoch(self._maker.split.sizes, self._total, self._maker.seed, epoch)
        for step in range(start_step, len(plan)):
            for start in self._starts:
                yield Job(
                    epoch, step * self._total + start, plan[step, start : start + self._batch_size].tolist()
                )
