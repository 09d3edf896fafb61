"""`detr.predict` and `detr.draw`: images and videos in; drawn copies and tables out; a batch in memory at a time."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from detr.api.inference import loaded
from detr.errors import InputError, RunError
from detr.inference.predictor import Predictor
from detr.inference.saved import SavedDetections
from detr.inference.selection import least_scores, wanted
from detr.io.events import log, track
from detr.io.files import DISK_FULL
from detr.io.outputs import COUNTS, DETECTION_TABLE, PREDICTIONS, check_outputs
from detr.media.drawn_files import Drawings, was_drawn
from detr.media.frames import Frame, frames_of, video_frames
from detr.media.levels import Contrast
from detr.media.read_ahead import one_ahead
from detr.media.sources import Paths, Source, find_sources, named_sources
from detr.media.styles import Style, check_style
from detr.media.video import UnreadableVideo, Video
from detr.structures.detections import Detections
from detr.structures.settings import Threshold
from detr.structures.tables import writing_counts, writing_detections

Stream = Callable[[Iterable[Frame]], Iterator[Detections]]
_IMAGES_WITH_A_LINE_EACH = 20


@dataclass
class Tally:
    images: int = 0
    frames: int = 0
    found: Counter[str] = field(default_factory=Counter)
    unreadable: list[Path] = field(default_factory=list)
    undrawn: list[Path] = field(default_factory=list)


def predict(
    model: str | Path | Predictor,
    sources: Paths,
    output: str | Path | None = None,
    *,
    json: str | Path | None = None,
    csv: str | Path | None = None,
    counts: str | Path | None = None,
    captions: bool = True,
    legend: bool = True,
    style: Style = "boxes",
    threshold: Threshold = None,
    classes: Sequence[str] | None = None,
    nms: float | None = None,
    tile: int | None = None,
    batch_size: int | None = None,
    **loading: Any,
) -> Tally:
    """Find objects in images, videos, folders or patterns.

    Drawn copies go to `output`, a row for each detection to `json` and `csv`, and one for each picture to `counts`.
    With none of them, `output` is `predictions`. If a file cannot be read, the rest are done before InputError is
    raised. The others are as for `Detections.draw` and `Predictor.predict`, and `loading` as for `load`.
    """
    check_style(style)
    files = find_sources(sources)
    folder, tables = checked_places(output, json, csv, counts)
    files = _without_earlier_outputs(files, folder) if folder else files
    predictor = loaded(model, **loading)
    stream = partial(
        predictor.stream, threshold=threshold, classes=classes, nms=nms, tile=tile, batch_size=batch_size
    )
    stream([])  # checks the options before anything is written
    drawings = Drawings(folder, files, tables) if folder else None
    names = list(wanted(predictor.classes, least_scores(predictor.settings, names=classes)))
    with (
        writing_detections(json, csv, tasks=predictor.backend.tasks) as add_detections,
        writing_counts(counts, names) as add_counts,
    ):

        def record(found: Detections) -> None:
            add_detections(found)
            add_counts(found.origin, Counter(found.names))

        tally = _Files(
            stream=stream,
            drawings=drawings,
            record=record,
            contrast=predictor.settings.preprocessing.contrast,
            look={"captions": captions, "legend": legend, "style": style},
        ).run(files)
    return _concluded(tally, len(files), [folder, *tables])


def draw(
    detections: str | Path,
    output: str | Path = "predictions",
    *,
    captions: bool = True,
    legend: bool = True,
    style: Style = "boxes",
    threshold: Threshold = None,
    classes: Sequence[str] | None = None,
) -> Tally:
    """Draw the JSON of `predict` or `track` on the files that it names, without a model.

    The other arguments are as for `predict`. By default every detection is drawn.
    """
    check_style(style)
    saved = SavedDetections(Path(detections), threshold, classes)
    files = named_sources(saved.files)
    tally = _Files(
        stream=saved.stream,
        drawings=Drawings(Path(output), files, [Path(detections)]),
        record=lambda _: None,
        contrast="stretch",
        look={"captions": captions, "legend": legend, "style": style},
    ).run(files)
    return _concluded(tally, len(files), [Path(output)])


def checked_places(
    output: str | Path | None, json: str | Path | None, csv: str | Path | None, counts: str | Path | None
) -> tuple[Path | None, list[Path]]:
    """The folder for drawings, if any are wanted, and the tables' files."""
    tables = [Path(each) for each in (json, csv, counts) if each]
    folder = Path(output or "predictions") if output or not tables else None
    for option, path in (("--json", json), ("--csv", csv), ("--counts", counts)):
        if path and Path(path) == folder:
            raise InputError(f"{option} and --output are both {path}. Name a file and a folder.")
    check_outputs([(json, PREDICTIONS), (csv, DETECTION_TABLE), (counts, COUNTS)])
    return folder, tables


def _concluded(tally: Tally, files: int, written: Sequence[Path | None]) -> Tally:
    amounts = ((tally.images, "image"), (tally.frames, "frame"))
    if seen := " and ".join(f"{count:,} {noun}{'s' * (count > 1)}" for count, noun in amounts if count):
        if tally.frames and tally.found:
            log.info(
                "Detections in %s: %s. `detr track` counts each object once.", seen, counted(tally.found)
            )
        else:
            hint = "" if tally.found else " A lower --threshold shows less certain detections."
            log.info("Found %s in %s.%s", counted(tally.found), seen, hint)
        log.info("Wrote %s.", " and ".join(str(path) for path in written if path))
    if tally.unreadable:
        raise InputError(
            f"Could not read {len(tally.unreadable):,} of {files:,} files, "
            f"first {tally.unreadable[0]}. Replace them or leave them out."
        )
    if tally.undrawn:
        raise RunError(
            f"The drawings of {len(tally.undrawn):,} files could not be written, first of {tally.undrawn[0]}. "
            "Name another --output."
        )
    return tally


def _without_earlier_outputs(sources: Sequence[Source], output: Path) -> list[Source]:
    """A folder that is searched may hold the output folder. If nothing else is there, they are meant."""
    folder = os.path.realpath(output)
    fresh = [
        source
        for source in sources
        if not (Path(os.path.realpath(source.path)).is_relative_to(folder) and was_drawn(source.path))
    ]
    return fresh or list(sources)


def counted(names: Counter[str], most: int = 8) -> str:
    """Such as "3 cat, 1 dog"."""
    parts = [f"{count:,} {name}" for name, count in names.most_common(most)]
    rest = names.total() - sum(count for _, count in names.most_common(most))
    return ", ".join(parts) + (f" and {rest:,} more" if rest else "") or "nothing"


@dataclass
class _Files:
    stream: Stream
    drawings: Drawings | None
    record: Callable[[Detections], None]
    contrast: Contrast
    look: dict[str, Any]  # for `Detections.draw`
    tally: Tally = field(default_factory=Tally)

    def run(self, sources: Sequence[Source]) -> Tally:
        self.run_images([source for source in sources if not source.is_video])
        for source in sources:
            if source.is_video:
                self.run_video(source)
        return self.tally

    def run_images(self, sources: list[Source]) -> None:
        waiting: deque[tuple[Source, Frame]] = deque()

        def frames() -> Iterator[Frame]:
            by_file = groupby(one_ahead(self._frames_or_errors(sources)), key=lambda pair: pair[0])
            for source, pairs in track(by_file, "Predicting", len(sources)):
                for _, frame in pairs:
                    if isinstance(frame, InputError):
                        self._skip(source, frame)
                    else:
                        waiting.append((source, frame))
                        yield frame

        for found in self.stream(frames()):
            source, frame = waiting.popleft()
            self.tally.images += 1
            self._record(found)
            if self.drawings:
                self._draw(self.drawings, source, frame, found)
            if 1 < len(sources) <= _IMAGES_WITH_A_LINE_EACH and frame.number is None:
                log.info("%s: %s", source.path, counted(Counter(found.names)))

    def run_video(self, source: Source) -> None:
        try:
            with ExitStack() as stack:
                video = stack.enter_context(closing(Video(source.path, self.contrast)))
                film = (
                    stack.enter_context(self.drawings.filming(source, video.rate)) if self.drawings else None
                )
                for found in track(
                    self.stream(video_frames(video, source.path)), source.path.name, video.length
                ):
                    self.tally.frames += 1
                    self._record(found)
                    if film:
                        film(found.draw(**self.look), found.time, video.pixel_shape)
        except UnreadableVideo as error:
            self._skip(source, error)

    def _frames_or_errors(self, sources: Iterable[Source]) -> Iterator[tuple[Source, Frame | InputError]]:
        for source in sources:
            try:
                yield from ((source, frame) for frame in frames_of(source, self.contrast))
            except InputError as error:
                yield source, error

    def _draw(self, drawings: Drawings, source: Source, frame: Frame, found: Detections) -> None:
        try:
            drawings.save(source, found.draw(frame.picture, **self.look), frame.number)
        except OSError as error:
            if error.errno in DISK_FULL:  # the next one would fail too
                raise
            log.warning("The drawing of %s could not be written (%s).", source.path, error.strerror)
            self.tally.undrawn.append(source.path)

    def _record(self, found: Detections) -> None:
        self.tally.found.update(found.names)
        self.record(found)

    def _skip(self, source: Source, error: InputError) -> None:
        log.warning("%s", error)
        self.tally.unreadable.append(source.path)
