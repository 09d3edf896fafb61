"""Timing real training steps and a real evaluation of a model, on a few of the run's own images."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from PIL import Image

from detr.config import Config, DataConfig, load_config
from detr.data.box_sizes import input_sizes
from detr.data.datasets import limited
from detr.data.transforms.crops import Prescaled, picture_bytes
from detr.inference.middle_tiles import MiddleTiles
from detr.inference.predictor import Predictor
from detr.inference.splits import detect_split
from detr.io.events import silenced
from detr.losses import Criterion, Totals
from detr.structures.split import Split
from detr.structures.tiling import Tiling
from detr.training.stepping.average import Average
from detr.training.stepping.device_check import require_fit_device
from detr.training.stepping.feeding import Feed
from detr.training.stepping.fitting import Division, fit_in_memory
from detr.training.stepping.memory import MemoryProbe
from detr.training.stepping.step import Stepper, build_accelerator, save_memory
from detr.training.stepping.voting import Voters
from detr.weights.trained import TrainedModel

_STEPPED_IMAGES, _TIMED_IMAGES, _TIMED_TILES = 12, 3, 4
_FEWEST_STEPS, _MOST_STEPS = 3, 60
_SLOW_IMAGE = 2  # seconds


def passes_over(split: Split, data: DataConfig) -> int:
    """Of the model, in one validation."""
    if not data.tile_side:
        return len(split)
    tiling = MiddleTiles(data.tile_side, most=data.val_tiles) if data.val_tiles else Tiling(data.tile_side)
    return sum(len(tiling.windows(*size)) for size in split.sizes.tolist())


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Seconds in one process, and what the caches hold."""

    step: float  # one optimizer step, with its images and their features cached where they can be
    decoding: float  # what one image adds to that, if it is not cached
    features: float  # likewise for its context
    evaluation: float  # one pass of the model, over a validation image or a tile
    room_for_pictures: float  # as a number of training images
    room_for_features: float
    coverage: float  # the share of an image's pixels that one sample holds
    labelling: float = 0  # one image of data.unlabelled, whose context is cached


@dataclass(frozen=True, kw_only=True)
class Trial:
    config: Config
    model: TrainedModel  # it is trained a little, and must then be thrown away
    precision: str
    state: PartialState

    def timings(self, train: Split, val: Split, seconds: float) -> Timings:
        """It times steps for about `seconds`. All processes call this together."""
        require_fit_device(self.model.module, self.config, self.state.device)
        data, module = self.config.data, self.model.module.to(self.state.device)
        save_memory(module, self.config.train)
        whole = self._feed(train)  # never started: it only tells what would be cached
        probe = MemoryProbe(
            module=module,
            criterion=Criterion(self.config.model.loss),
            precision=self.precision,
            boxes=int(train.box_counts().max()),
        )
        division = fit_in_memory(probe, self.config, train, self.model.preprocessing, self.state)
        evaluation = self._evaluation(val)
        few = limited(
            train, max(_STEPPED_IMAGES, int(self.config.train.batch_size) * self.state.num_processes)
        )
        feed = self._feed(few, division)
        step, pixels = self._step(feed, seconds)

        decoding = features = 0.0
        if data.cache_gb and (data.preset == "crops" or data.tile):
            decode = partial(Prescaled(data.input_scale()), few, rng=np.random.default_rng(0))
            decoding = self._per_image(decode, few, train) / max(1, feed.loader.workers)
        if feed.context:
            features = self._per_image(partial(feed.context.features, device=self.state.device), few, train)
        labelling = 0.0
        if data.unlabelled:
            teacher, cache, device = (
                Voters(self.model, self.precision, data.flip),
                feed.context,
                self.state.device,
            )
            context = partial(cache.view, cache.features(0, device), 0, device) if cache else None
            labelling = min(self._seconds(partial(teacher, few.picture(0), context)) for _ in range(2))
            labelling *= self._mean_pixels(train) / self._mean_pixels(few, 1)
        room = 1e9 * data.cache_gb - (whole.context.bytes if whole.context else 0)
        room /= max(1, whole.loader.workers)  # each has a cache of its own, and is asked for every picture
        return Timings(
            step=step,
            decoding=decoding,
            features=features,
            evaluation=evaluation,
            room_for_pictures=room / picture_bytes(*input_sizes(train, data.input_scale()).T).mean(),
            room_for_features=len(train) * whole.context.room if whole.context else 0,
            labelling=labelling,
            coverage=min(1.0, pixels / self._mean_pixels(few)),
        )

    def _feed(self, split: Split, division: Division | None = None) -> Feed:
        config = load_config(self.config, {"data.plain_epochs": 0})
        return Feed(
            config, self.model, split, epochs=1, precision=self.precision, state=self.state, division=division
        )

    def _step(self, feed: Feed, seconds: float) -> tuple[float, float]:
        """The mean time of a step, and the mean pixels of a sample."""
        config, module = self.config, self.model.module
        average = Average(module, config.train.ema)
        accelerator = build_accelerator(module, self.state.device, self.precision)
        stepper = Stepper(accelerator, module, Criterion(config.model.loss), config.train)
        times: list[float] = []
        pixels = []
        with closing(feed.loader), closing(feed.steps()) as steps:

            def step() -> None:
                micro_batches = next(steps)
                stepper(
                    micro_batches, Totals.of([own for batch in micro_batches for own in batch.targets]), 0
                )
                average.update(1)
                pixels.append(micro_batches[0].sizes.prod(1).float().mean().item())

            for _ in range(feed.loader.steps_per_epoch if config.data.cache_gb else 1):
                step()  # these fill the caches, and load the kernels
            while len(times) < _FEWEST_STEPS or (
                len(times) < _MOST_STEPS and max(gather_object([sum(times)])) < seconds
            ):
                times.append(self._seconds(step))
        return fmean(times), fmean(pixels)

    def _evaluation(self, val: Split) -> float:
        """The time of one pass."""
        processes, predictor = self.state.num_processes, Predictor(self.model)
        # After an install this compiles the kernels, which takes as long as dozens of images.
        predictor.predict(Image.new("RGB", (64, 64)), threshold=0)
        data, settings = replace(self.config.data, val_tiles=_TIMED_TILES), self.model.settings
        if settings.tiling:
            settings = replace(settings, tiling=MiddleTiles.of(settings.tiling, _TIMED_TILES))
        for images in (1, _TIMED_IMAGES):
            few = limited(val, images * processes)
            with silenced():
                seconds = self._seconds(partial(detect_split, predictor, few, settings))
            if self.state.device.type == "cpu" and max(gather_object([seconds])) > _SLOW_IMAGE:
                break
        seconds *= len(few) / -(-len(few) // processes) / passes_over(few, data)
        return seconds if settings.tiling else seconds * self._mean_pixels(val) / self._mean_pixels(few)

    def _per_image(self, work: Callable[[int], object], few: Split, whole: Split) -> float:
        """What `work` takes on an average image of `whole`, going by the first images of `few`."""
        indices = range(min(_TIMED_IMAGES, len(few)))
        seconds = fmean(self._seconds(partial(work, index)) for index in indices)
        return seconds * self._mean_pixels(whole) / self._mean_pixels(few, len(indices))

    def _mean_pixels(self, split: Split, first: int | None = None) -> float:
        return float(input_sizes(split, self.config.data.input_scale())[:first].prod(1).mean())

    def _seconds(self, work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        if self.state.device.type != "cpu":
            torch.accelerator.synchronize(self.state.device)
        return time.perf_counter() - started
