"""Predicting on files: images and videos in; drawn copies and JSON out; a batch in memory at a time."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from detr.console import log, track
from detr.errors import InputError
from detr.files import DISK_FULL, writing_json_list
from detr.media.drawings import Drawings, was_drawn
from detr.media.images import read_image
from detr.media.read_ahead import read_ahead
from detr.media.sources import Source
from detr.media.video import Video
from detr.structures.detections import Detections

Stream = Callable[[Iterable[Image.Image]], Iterator[Detections]]
_IMAGES_WITH_A_LINE_EACH = 20


@dataclass
class Tally:
    images: int = 0
    frames: int = 0
    found: Counter[str] = field(default_factory=Counter)
    unreadable: list[Path] = field(default_factory=list)
    undrawn: list[Path] = field(default_factory=list)


def without_earlier_outputs(sources: Sequence[Source], output: Path) -> list[Source]:
    """A folder that is searched may hold the output folder. If nothing else is there, they are meant."""
    folder = os.path.realpath(output)
    fresh = [
        source
        for source in sources
        if not (Path(os.path.realpath(source.path)).is_relative_to(folder) and was_drawn(source.path))
    ]
    return fresh or list(sources)


def predict_files(stream: Stream, sources: Sequence[Source], output: Path | None, json: Path | None) -> Tally:
    """A file that cannot be read, or whose drawing cannot be written, is named and counted, and the rest go on."""
    drawings = Drawings(output, sources, [json] if json else []) if output else None
    with ExitStack() as stack:
        add_to_json = stack.enter_context(writing_json_list(json)) if json else None
        files = _FilePredictor(stream=stream, drawings=drawings, add_to_json=add_to_json, tally=Tally())
        files.run_images([source for source in sources if not source.is_video])
        for source in sources:
            if source.is_video:
                files.run_video(source)
    return files.tally


def counted(names: Counter[str], most: int = 8) -> str:
    """Such as "3 cat, 1 dog"."""
    parts = [f"{count:,} {name}" for name, count in names.most_common(most)]
    rest = names.total() - sum(count for _, count in names.most_common(most))
    return ", ".join(parts) + (f" and {rest:,} more" if rest else "") or "nothing"


@dataclass
class _FilePredictor:
    stream: Stream
    drawings: Drawings | None
    add_to_json: Callable[[dict[str, Any]], None] | None
    tally: Tally

    def run_images(self, sources: list[Source]) -> None:
        waiting: deque[Source] = deque()

        def pictures() -> Iterator[Image.Image]:
            loaded = read_ahead(_picture_or_error, sources, threads=1)
            for source, picture in zip(track(sources, "Predicting", len(sources)), loaded, strict=True):
                if isinstance(picture, InputError):
                    self._skip(source, picture)
                else:
                    waiting.append(source)
                    yield picture

        for found in self.stream(pictures()):
            source = waiting.popleft()
            self.tally.images += 1
            self._record(found, file=str(source.path))
            if self.drawings:
                self._draw(self.drawings, source, found)
            if 1 < len(sources) <= _IMAGES_WITH_A_LINE_EACH:
                log.info("%s: %s", source.path, counted(Counter(found.names)))

    def run_video(self, source: Source) -> None:
        with ExitStack() as stack:
            try:
                video = stack.enter_context(closing(Video(source.path)))
            except InputError as error:
                return self._skip(source, error)
            film = stack.enter_context(self.drawings.filming(source, video.rate)) if self.drawings else None
            frames = 0
            for found in track(self.stream(video), source.path.name, video.length):
                self._record(found, file=str(source.path), frame=frames)
                frames += 1
                if film:
                    film(found.draw())
        self.tally.frames += frames
        if video.length and frames < 0.9 * video.length:
            log.warning(
                "%s gave %d of its %d frames, and may be cut short.", source.path, frames, video.length
            )

    def _draw(self, drawings: Drawings, source: Source, found: Detections) -> None:
        try:
            drawings.save(source, found.draw())
        except OSError as error:
            if error.errno in DISK_FULL:  # the next one would fail too
                raise
            log.warning("The drawing of %s could not be written (%s).", source.path, error.strerror)
            self.tally.undrawn.append(source.path)

    def _record(self, found: Detections, **origin: str | int) -> None:
        self.tally.found.update(found.names)
        if self.add_to_json:
            for item in found.to_list():
                self.add_to_json({**origin, **item})

    def _skip(self, source: Source, error: InputError) -> None:
        log.warning("%s", error)
        self.tally.unreadable.append(source.path)


def _picture_or_error(source: Source) -> Image.Image | InputError:
    try:
        return read_image(source.path)
    except InputError as error:
        return error
