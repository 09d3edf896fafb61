"""Running the model on the requests in turn, and on those that are alike in batches."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

from PIL import Image

from detr.inference.predictor import Predictor
from detr.media.frames import Frame
from detr.media.images import read_pages
from detr.serving.limits import Limits, check_passes
from detr.structures.detections import Detections

T = TypeVar("T")
_CHECKED_AT_ONCE = 500_000  # bytes. Counting a larger animation's frames could hold up the other requests.


@dataclass(frozen=True)
class _Job:
    content: bytes  # it waits encoded, which is far smaller
    options: dict[str, Any]
    answer: Callable[[list[Detections], float], Any]
    result: Future = field(default_factory=Future)


class Worker:
    def __init__(
        self, predictor: Predictor, limits: Limits, batch_size: int | None, defaults: dict[str, Any]
    ) -> None:
        """`defaults` are options of `Predictor.stream`, and become the model's own."""
        settings = predictor.settings_with(nms=defaults["nms"], tile=defaults["tile"])
        self.settings, self.limits = settings.with_thresholds(defaults["threshold"]), limits
        backend = copy(predictor.backend)
        backend.settings = self.settings
        self._predictor = Predictor(backend)
        self._batch_size = predictor.checked_batch_size(batch_size)
        self._waiting: deque[_Job] = deque()
        self._called = threading.Event()
        # Kernels are compiled at their first use, and a model that cannot run should say so at once.
        self._predictor.predict(Image.new("RGB", (640, 480)), tile=0)

    def work(self, is_done: Callable[[], bool]) -> None:
        """In the thread that loaded the model. In another, torch is slower."""
        while not is_done():
            if not self._waiting:
                self._called.wait(0.1)
                self._called.clear()
            elif jobs := self._next_batch():
                self._settle(jobs)

    async def detect(
        self, content: bytes, answer: Callable[[list[Detections], float], T], **options: Any
    ) -> T:
        """What `answer` makes of the detections on each page of an image file, and of the seconds that they took."""
        self._predictor.stream([], **options)  # checks them
        if len(content) < _CHECKED_AT_ONCE:
            self.limits.check_picture(content)
        else:
            await asyncio.to_thread(self.limits.check_picture, content)
        self._waiting.append(job := _Job(content, options, answer))
        self._called.set()
        return await asyncio.wrap_future(job.result)

    def _next_batch(self) -> list[_Job]:
        """Nothing waits for a batch to fill: requests gather while the one before it runs."""
        jobs: list[_Job] = []
        while self._waiting and len(jobs) < self._batch_size:
            if jobs and self._waiting[0].options != jobs[0].options:
                break
            if (job := self._waiting.popleft()).result.set_running_or_notify_cancel():
                jobs.append(job)
        return jobs

    def _settle(self, jobs: list[_Job]) -> None:
        try:
            answers = self._answers(jobs)
        except Exception as error:
            if len(jobs) == 1:
                return jobs[0].result.set_exception(error)
            for job in jobs:  # so that only the one at fault fails
                self._settle([job])
            return
        for job, answer in zip(jobs, answers, strict=True):
            job.result.set_result(answer)

    def _answers(self, jobs: list[_Job]) -> list[Any]:
        started = time.perf_counter()
        with ThreadPoolExecutor() as decoders:
            pages = list((decoders.map if len(jobs) > 1 else map)(self._frames, jobs))
        frames = [frame for own in pages for frame in own]
        found = iter(list(self._predictor.stream(frames, **jobs[0].options, batch_size=self._batch_size)))
        seconds = time.perf_counter() - started
        return [job.answer([next(found) for _ in own], seconds) for job, own in zip(jobs, pages, strict=True)]

    def _frames(self, job: _Job) -> list[Frame]:
        pages = read_pages(job.content, self.settings.preprocessing.contrast)
        frames = [Frame(picture, number=page) for page, picture in pages]
        if tiling := self._predictor.settings_with(nms=None, tile=job.options.get("tile")).tiling:
            check_passes(sum(len(tiling.windows(*frame.picture.size[::-1])) for frame in frames))
        return frames
