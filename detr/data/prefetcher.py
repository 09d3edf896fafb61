"""Moving batches to the device while the model works on the one before."""

from collections.abc import Generator, Iterable, Iterator
from typing import Self

import torch
from torch import Tensor

from detr.data.preprocessing import normalise
from detr.structures.batch import Batch
from detr.structures.preprocessing import Preprocessing


class DataPrefetcher:
    """Yields uint8 `batches` in order, normalised on `device`.

    On CUDA the next batch is copied from pinned memory on a side stream. An error in `batches` is raised at
    the batch that it belongs to. Leaving the `with` block closes `batches`, if that is a generator.
    """

    def __init__(
        self, batches: Iterable[Batch], device: torch.device | str, preprocessing: Preprocessing
    ) -> None:
        self._batches, self._device, self._preprocessing = batches, torch.device(device), preprocessing
        self._running: Generator[Batch] | None = None

    def __iter__(self) -> Iterator[Batch]:
        self._running = self._ahead_on_cuda() if self._device.type == "cuda" else self._in_turn()
        return self._running

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for source in (self._running, self._batches):
            if isinstance(source, Generator):
                source.close()

    def _in_turn(self) -> Generator[Batch]:
        for batch in self._batches:
            yield normalise(batch.to(self._device), self._preprocessing)

    def _ahead_on_cuda(self) -> Generator[Batch]:
        side = torch.cuda.Stream(self._device)
        batches = iter(self._batches)

        def send() -> Batch | Exception | None:
            try:
                batch = next(batches, None)
            except Exception as error:  # held back until the batch before it has been used
                return error
            if batch is None:
                return None
            with torch.cuda.stream(side):
                return normalise(batch.pin_memory().to(self._device), self._preprocessing)

        def hand_over(tensor: Tensor) -> Tensor:
            # Or the side stream could reuse this memory while the model still reads it.
            tensor.record_stream(torch.cuda.current_stream(self._device))
            return tensor

        coming = send()
        while isinstance(coming, Batch):
            torch.cuda.current_stream(self._device).wait_stream(side)
            ready, coming = coming.map(hand_over), send()
            yield ready
        if coming is not None:
            raise coming
