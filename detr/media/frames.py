"""Pictures that know where they come from: an image, a page of one, or a frame of a video."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from PIL import Image

from detr.errors import InputError
from detr.io.events import log
from detr.media.images import read_pages
from detr.media.levels import Contrast
from detr.media.pictures import Picture, as_picture
from detr.media.sources import Source, find_sources
from detr.media.video import Video, is_video


@dataclass(frozen=True)
class Frame:
    picture: Image.Image
    file: Path | None = None
    number: int | None = None  # from 0, in a video or a file of several pages
    time: float | None = None  # seconds from a video's start


def frames_of(source: Source, contrast: Contrast) -> Iterator[Frame]:
    if source.is_video:
        with closing(Video(source.path, contrast)) as video:
            yield from video_frames(video, source.path)
    else:
        yield from (Frame(picture, source.path, page) for page, picture in read_pages(source.path, contrast))


def video_frames(video: Video, path: Path) -> Iterator[Frame]:
    return (Frame(picture, path, number, time) for number, time, picture in video)


def frames_in(sources: Iterable[Source], contrast: Contrast) -> Iterator[Frame]:
    """A file that cannot be read is named, and the rest go on. If none can be, that is an error."""
    errors: list[InputError] = []
    any_read = False
    for source in sources:
        try:
            for frame in frames_of(source, contrast):
                any_read = True
                yield frame
        except InputError as error:
            log.warning("%s", error)
            errors.append(error)
    if errors and not any_read:
        raise errors[0]


def spaced(frames: Iterable[Frame], seconds: float) -> Iterator[Frame]:
    """Every image, and of a video the first frame in each period."""
    last: tuple[Path | None, int] | None = None
    for frame in frames:
        if frame.time is None or not seconds:
            yield frame
        elif (period := (frame.file, math.floor(frame.time / seconds + 1e-6))) != last:
            last = period
            yield frame


def holds_many(value: object) -> bool:
    """Whether this is the path of a video or a folder."""
    if not isinstance(value, str | os.PathLike):
        return False
    return os.path.isdir(value) or is_video(Path(value))  # noqa: PTH112 (a name may be too long)


def as_frames(values: Iterable[Picture | Frame], contrast: Contrast) -> Iterator[Frame]:
    """One frame for each image. Each is copied as it arrives, since a camera may fill the same array again."""
    for value in values:
        if isinstance(value, Frame):
            yield value
        elif not isinstance(value, str | os.PathLike):
            yield Frame(as_picture(value, contrast))
        elif holds_many(value):
            yield from frames_in(find_sources([os.fspath(value)]), contrast)
        else:
            ((page, picture),) = islice(read_pages(Path(value), contrast), 1)
            if page is not None:
                log.warning("%s has more pages than this first one. predictor.stream(path) gives all.", value)
            yield Frame(picture, Path(value))
