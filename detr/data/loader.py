"""The training batches of one process."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from detr.config import DataConfig
from detr.data.collate import Collate, build_collate, multiscale_sizes, targets_of, with_shapes
from detr.data.prefetcher import DataPrefetcher
from detr.data.sampler import mixed_factors, repeat_factors, shuffle_epoch
from detr.data.seeding import global_generators_restored, seed_sample
from detr.data.transforms.presets import Augmentation, build_augmentation
from detr.data.transforms.sample import Sample
from detr.data.workers import Workers
from detr.errors import InputError
from detr.media.images import UnreadableImage
from detr.structures.batch import Batch, Targets
from detr.structures.preprocessing import Preprocessing
from detr.structures.split import Split


class BatchOrder(NamedTuple):
    """Which micro-batch to make."""

    epoch: int
    position: int  # of its first sample in the epoch, counted over all processes
    indices: list[int]
    plain: bool = False  # one of the last `data.plain_epochs`


@dataclass(frozen=True)
class BatchMaker:
    """All that a worker needs. A batch is a function of its order."""

    split: Split
    augmentation: Augmentation
    plain: Augmentation
    collate: Collate
    plain_collate: Collate
    preprocessing: Preprocessing
    seed: int

    def __call__(self, order: BatchOrder) -> Batch:
        with global_generators_restored():
            samples = [
                self._sample(order, position, index)
                for position, index in enumerate(order.indices, order.position)
            ]
            doubtful = [_doubtful_in(sample) for sample in samples]
            samples = [
                each[each.labels >= 0] if own else each for each, own in zip(samples, doubtful, strict=True)
            ]
            collate = self.plain_collate if order.plain else self.collate
            batch = collate(samples, self.preprocessing)
        batch.indices, batch.views = order.indices, [sample.view for sample in samples]
        # This follows collation, so that a user's own collate function need not know of it.
        if self.split.unlabelled is not None or any(doubtful):
            batch.targets = [
                replace(targets, unlabelled=sample.unlabelled, doubtful=own)
                for targets, sample, own in zip(batch.targets, samples, doubtful, strict=True)
            ]
        if self.split.annotations.by_task:  # likewise
            batch.targets = [with_shapes(*pair) for pair in zip(batch.targets, samples, strict=True)]
        return batch

    def _sample(self, order: BatchOrder, position: int, index: int) -> Sample:
        augmentation = self.plain if order.plain else self.augmentation
        try:
            return augmentation(self.split, index, seed_sample(self.seed, order.epoch, position))
        except UnreadableImage as error:
            raise InputError(f"{error} data.skip_unreadable=true leaves out all such images.") from error
        except InputError as error:
            file = self.split.files[index]
            raise InputError(str(error) if file in str(error) else f"On {file}: {error}") from error
        except Exception as error:
            error.add_note(f"This happened on {self.split.files[index]}")
            raise


def _doubtful_in(sample: Sample) -> Targets | None:
    is_doubtful = sample.labels < 0
    return targets_of(replace(sample, labels=~sample.labels)[is_doubtful]) if is_doubtful.any() else None


def largest_input(
    split: Split, config: DataConfig, preprocessing: Preprocessing, batch_size: int
) -> tuple[int, int]:
    """The height and width of the largest padded batch that the augmentation can make of this split."""
    if config.scales_batches:
        return max(preprocessing.padded(1, 1), *multiscale_sizes(preprocessing))
    phases = [
        build_augmentation(config, preprocessing, plain) for plain in {False, bool(config.plain_epochs)}
    ]
    largest = {size for each in phases for size in each.largest_sizes(split.sizes)}
    sizes = np.array([preprocessing.padded(*size) for size in sorted(largest)])
    alone = batch_size == 1 and config.collate != "fixed"  # then no portrait is padded to a landscape
    height, width = (sizes[sizes.prod(1).argmax()] if alone else sizes.max(0)).tolist()
    return height, width


class TrainLoader:
    """Chooses each optimizer step's samples for all processes, and loads this one's share.

    The choice depends only on the seed, the epoch and the total batch, however that is divided among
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
        cache_bytes: float = 0,
        labelled: int | None = None,
    ) -> None:
        """Images past the first `labelled` have a model's labels. They share an epoch, and do not lengthen it."""
        labelled = labelled or len(split)
        self._batch_size, self._device, self.workers = batch_size, torch.device(device), workers
        self.epochs, self._plain_epochs = epochs, config.plain_epochs
        self._repeats = repeat_factors(split, config.balance) if config.balance else None
        if labelled < len(split):
            self._repeats = mixed_factors(split, config.balance, labelled)
        self.total_batch = batch_size * accumulate * processes
        self._starts = range(rank * accumulate * batch_size, (rank + 1) * accumulate * batch_size, batch_size)
        self.steps_per_epoch = -(-labelled // self.total_batch)
        build = partial(
            build_augmentation,
            config,
            preprocessing,
            class_counts=split.class_counts().tolist(),
            cache_bytes=cache_bytes / max(1, workers) / (2 if config.plain_epochs else 1),  # each has its own
        )
        augmentation = build()
        plain = build(plain=True) if config.plain_epochs else augmentation
        largest = largest_input(split, config, preprocessing, batch_size)
        self._maker = BatchMaker(
            split=split,
            augmentation=augmentation,
            plain=plain,
            collate=build_collate(config, largest),
            plain_collate=build_collate(config, largest, plain=True),
            preprocessing=preprocessing,
            seed=seed % 2**64,
        )
        pin = self._device.type == "cuda"
        self._workers = Workers(self._maker, workers, config.start_method, pin) if workers else None

    def epoch(self, epoch: int, start_step: int = 0, *, onward: bool = False) -> DataPrefetcher:
        """`accumulate` micro-batches in a row for each step of an epoch, both counted from 0.

        With `onward` all later epochs follow, as plain as this one, so that the workers never run dry.
        """
        plain = self.is_plain(epoch)
        orders = (
            order
            for each in (count(epoch) if onward else [epoch])
            for order in self._orders(each, start_step if each == epoch else 0, plain)
        )
        batches = self._workers.run(orders) if self._workers else map(self._maker, orders)
        return DataPrefetcher(batches, self._device, self._maker.preprocessing)

    def is_plain(self, epoch: int) -> bool:
        return bool(self._plain_epochs) and epoch >= self.epochs - self._plain_epochs

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _orders(self, epoch: int, start_step: int, plain: bool) -> Iterator[BatchOrder]:
        steps = shuffle_epoch(
            self._maker.split.sizes, self.total_batch, self._maker.seed, epoch, self._repeats
        )
        for step in range(start_step, len(steps)):
            for start in self._starts:
                indices = steps[step, start : start + self._batch_size].tolist()
                yield BatchOrder(epoch, step * self.total_batch + start, indices, plain)
