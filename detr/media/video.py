"""Reading and writing video a frame at a time, with the FFmpeg inside PyAV."""

import heapq
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image, ImageOps

from detr.errors import InputError, RunError, some_of
from detr.io.events import log
from detr.media.images import IMAGE_SUFFIXES, UnreadableImage, opened
from detr.media.levels import Contrast, from_values

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".avi", ".mkv", ".webm", ".ogv", ".flv", ".wmv"}
    | {".asf", ".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2t", ".m2ts", ".mxf", ".dv", ".dav", ".y4m"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
# FFmpeg picks a format by content, and a playlist under a video's name would have it open other files and URLs.
_CONTAINERS = (
    "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,h264,hevc,m4v,mjpeg,ogg,gif,mxf,dv,dhav,yuv4mpegpipe"
)
USUAL_RATE = 25.0
_TICK = Fraction(1, 90_000)  # seconds
_BT601 = 6  # the matrix by which FFmpeg turns RGB into YUV. Untagged, a browser would assume another.


class UnreadableVideo(InputError):
    def __str__(self) -> str:
        return (
            f"Cannot read the video {self.args[0]}: it is empty, damaged or in an unknown format. "
            "Convert it to H.264 MP4 or leave it out."
        )


class Video:
    """An open video file."""

    def __init__(self, path: Path | str, contrast: Contrast = "stretch") -> None:
        import av

        self._path, self._contrast, self._stack = path, contrast, ExitStack()
        try:
            self._container = self._stack.enter_context(self._open())
            stream: Any = self._container.streams.best("video")
            stream.codec_context.thread_type = "SLICE"  # with threads for frames, errors come late
        except (av.FFmpegError, OSError, AttributeError):  # the last if there is no stream, or no decoder
            self.close()
            raise UnreadableVideo(self._path) from None
        self._stream = stream
        rate = float(stream.average_rate or stream.guessed_rate or 0)
        self.rate = rate if 0 < rate < 1000 else USUAL_RATE
        self.length: int | None = self._stream.frames or None  # what the file declares
        self.seconds = (self._container.duration or 0) / av.time_base  # likewise, or 0
        # A pixel's width over its height, in the pictures given so far. Players stretch by it.
        self.pixel_shape = Fraction(1)

    def _open(self) -> Any:
        import av

        file = self._stack.enter_context(Path(self._path).open("rb"))  # noqa: SIM115
        return av.open(
            file, "r", container_options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore"
        )

    def __iter__(self) -> Iterator[tuple[int, float, Image.Image]]:
        """Each frame's number, its time in seconds, and its upright picture. Bad frames keep their numbers."""
        good, lost, damaged = 0, [], []
        start: float | None = None
        for number, frame in enumerate(self._decoded()):
            if frame is None:
                lost.append(number)
                continue
            if frame.is_corrupt:
                damaged.append(number)
            stamp = number / self.rate if frame.pts is None else frame.time
            start = stamp - number / self.rate if start is None else start
            good += 1
            yield number, round(stamp - start, 6), self._picture(frame)
        if not good:
            raise UnreadableVideo(self._path)
        for numbers, fate in ((lost, "cannot be decoded, and are left out"), (damaged, "are partly damaged")):
            if numbers:
                log.warning(
                    "%s: these frames %s: %s.", self._path, fate, some_of(list(map(str, numbers)), 20)
                )
        if self.length and good + len(lost) < 0.9 * self.length:
            log.warning("%s gave %d of its %d frames, and may be cut short.", self._path, good, self.length)

    def keep_key_frames(self) -> None:
        """The others are then not decoded, nor counted."""
        self._stream.codec_context.skip_frame, self.length = "NONKEY", None

    def close(self) -> None:
        self._stack.close()

    def _decoded(self) -> Iterator["av.VideoFrame | None"]:
        """The frames in the order in which they are shown, with None for each bad one."""
        import av

        bad: list[float] = []  # a heap of timestamps, since a decoder holds some frames back
        try:
            for packet in self._container.demux(self._stream):
                try:
                    frames: Any = packet.decode()
                except av.FFmpegError:
                    if packet.size:
                        heapq.heappush(bad, -math.inf if packet.pts is None else packet.pts)
                    continue
                for frame in frames:
                    while bad and (frame.pts is None or bad[0] <= frame.pts):
                        heapq.heappop(bad)
                        yield None
                    yield frame
        except av.FFmpegError as error:
            log.warning("%s is damaged, and cannot be read to its end (%s).", self._path, error.strerror)
        yield from [None] * len(bad)

    def _picture(self, frame: "av.VideoFrame") -> Image.Image:
        if frame.format.name.startswith("gray1"):  # 10 to 16 bits, as thermal cameras record
            picture = from_values(frame.to_ndarray(format="gray16le"), self._contrast)
        else:
            picture = frame.to_image()
        shape = self._stream.sample_aspect_ratio or Fraction(1)
        self.pixel_shape = 1 / shape if frame.rotation % 180 == 90 else shape
        return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


def is_video(path: Path) -> bool:
    """By its suffix; or by its content, where the suffix is neither a video's nor an image's."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES | IMAGE_SUFFIXES or not os.path.isfile(path):  # noqa: PTH113 (a name may be too long)
        return suffix in VIDEO_SUFFIXES
    with suppress(UnreadableImage), opened(path):
        return False
    with suppress(UnreadableVideo), closing(Video(path)):
        return True
    return False


@contextmanager
def writing_video(path: Path, rate: float) -> Iterator[Callable[..., None]]:
    """Yield a function that adds a picture to an H.264 MP4: at a time in seconds, or else one frame later."""
    import av

    numbers, last_tick = count(), -1

    def add(picture: Image.Image, time: float | None = None, pixel_shape: Fraction = Fraction(1)) -> None:
        nonlocal last_tick
        number = next(numbers)
        # 4:2:0 needs even sides.
        picture = ImageOps.expand(picture, (0, 0, picture.width % 2, picture.height % 2))
        if number == 0:
            stream.width, stream.height = picture.size
            stream.codec_context.sample_aspect_ratio = pixel_shape
        frame = av.VideoFrame.from_image(picture)
        last_tick = max(last_tick + 1, round((number / rate if time is None else time) / _TICK))
        frame.pts, frame.time_base = last_tick, _TICK
        with _write_errors(path):
            container.mux(stream.encode(frame))

    with path.open("wb", buffering=0) as file:
        container = av.open(file, "w", format="mp4")
        try:
            stream = container.add_stream(
                "libx264", Fraction(rate).limit_denominator(1001), {"crf": "20", "preset": "veryfast"}
            )
            stream.pix_fmt, stream.codec_context.colorspace = "yuv420p", _BT601
            stream.time_base = stream.codec_context.time_base = _TICK
            yield add
            with _write_errors(path):
                container.mux(stream.encode())
        finally:
            with _write_errors(path):
                container.close()


@contextmanager
def _write_errors(path: Path) -> Iterator[None]:
    import av

    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise RunError(f"Could not write a video in {path.parent}. Is the disk full?") from error
