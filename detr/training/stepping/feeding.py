"""From a config to the micro-batches of this process, with whatever is cached for them."""

from collections.abc import Callable, Generator
from functools import partial
from itertools import islice

from accelerate import PartialState

from detr.config import Config
from detr.data.loader import TrainLoader
from detr.runtime.processes import default_workers
from detr.structures.batch import Batch
from detr.structures.split import Split
from detr.training.stepping.context_cache import ContextCache, caches_context
from detr.training.stepping.fitting import Division
from detr.weights.trained import TrainedModel


class Feed:
    def __init__(
        self,
        config: Config,
        model: TrainedModel,
        split: Split,
        *,
        epochs: int,
        precision: str,
        state: PartialState,
        division: Division | None = None,
        images: Split | None = None,
    ) -> None:
        """`images` are those of `split`, and then any that a model will label."""
        budget, workers = 1e9 * config.data.cache_gb, config.data.workers
        # A byte of features saves far more time than a byte of pixels, so they come first.
        self.context = (
            ContextCache(model, images or split, budget, precision) if caches_context(config) else None
        )
        self._accumulate, self._divide = config.train.accumulate, division
        self._labelled = len(split)
        self._loader_of = partial(
            TrainLoader,
            config=config.data,
            preprocessing=model.preprocessing,
            labelled=len(split),
            batch_size=int(config.train.batch_size),
            accumulate=config.train.accumulate,
            processes=state.num_processes,
            rank=state.process_index,
            seed=config.train.seed,
            epochs=epochs,
            device=state.device,
            workers=default_workers(state.device.type == "cpu") if workers is None else workers,
            cache_bytes=budget - (self.context.bytes if self.context else 0),
        )
        self.loader = self._loader_of(split)

    def train_on(self, images: Split) -> None:
        """With their new labels. Any `steps` so far must have been closed."""
        self.close()
        self.loader = self._loader_of(images)

    def close(self) -> None:
        self.loader.close()

    @property
    def is_caching_context(self) -> bool:
        """While it is, steps take several times as long as they will."""
        return self.context is not None and self.context.is_filling(self._labelled)

    def steps(
        self, first_epoch: int = 0, first_step: int = 0, length_at: Callable[[int], int] | None = None
    ) -> Generator[list[Batch]]:
        """The micro-batches of each optimizer step, without end. `length_at` is as in `Schedule`."""
        loader, steps_per_epoch = self.loader, self.loader.steps_per_epoch

        def is_plain(epoch: int) -> bool:
            """Asked only as the epoch begins, since the run's length may change until then."""
            if length_at:
                loader.epochs = -(-length_at(epoch * steps_per_epoch) // steps_per_epoch)
            return loader.is_plain(epoch)

        epoch, step = first_epoch, first_step
        while True:
            plain = is_plain(epoch)
            with loader.epoch(epoch, step, onward=True) as prefetcher:
                batches = map(self.context, prefetcher) if self.context else iter(prefetcher)
                while step or is_plain(epoch) == plain:
                    micro_batches = list(islice(batches, self._accumulate))
                    if self._divide:
                        micro_batches = [part for batch in micro_batches for part in self._divide(batch)]
                    yield micro_batches
                    epoch, step = divmod(epoch * steps_per_epoch + step + 1, steps_per_epoch)
